"""Granite 3.1 1B-A400M, a trained MoE, through OpenAI's client."""

import json

import pytest
from jsonschema import Draft202012Validator
from openai.lib.streaming.chat import ChatCompletionStreamState
from schemas import closed, string
from serving import Server
from tokenizers import Tokenizer

CITY = closed(city=string())
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city"}
TOOLS = [{"type": "function", "function": WEATHER | {"parameters": CITY}}]


@pytest.fixture(scope="module")
def served(tessera, granite):
    with Server(tessera, "serve", granite, "--max-model-len", "1K") as running:
        yield running


def question(text):
    return [{"role": "user", "content": text}]


def calls_of(choice):
    functions = [call.function for call in choice.message.tool_calls]
    return [(function.name, json.loads(function.arguments)) for function in functions]


def test_a_chat(served):
    messages = question("What is the capital of France? Answer in one word.")
    (choice,) = served.chat(messages, max_tokens=40).choices
    assert "Paris" in choice.message.content
    assert choice.finish_reason == "stop"


def test_a_tool_loop(served, granite):
    messages = question("What is the weather in Boston?")
    (choice,) = served.chat(messages, tools=TOOLS, max_tokens=60).choices
    assert calls_of(choice) == [("get_weather", {"city": "Boston"})]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)

    result = {"role": "tool", "content": '{"temperature": 17, "sky": "foggy"}'}
    result["tool_call_id"] = choice.message.tool_calls[0].id
    messages += [choice.message.model_dump(), result]
    (choice,) = served.chat(messages, tools=TOOLS, max_tokens=60).choices
    assert "17" in choice.message.content
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)

    turns = (
        '<tool_call>[{"name": "get_weather", "arguments": {"city": "Boston"}}]<|end_of_text|>\n'
        f"<|start_of_role|>tool<|end_of_role|>{result['content']}<|end_of_text|>\n"
        "<|start_of_role|>assistant<|end_of_role|>"
    )
    ids = Tokenizer.from_file(str(granite / "tokenizer.json")).encode(turns).ids
    assert served.post("/tokenize", messages=messages, tools=TOOLS)["tokens"][-len(ids) :] == ids

    messages += [choice.message.model_dump(), *question("And in Rome?")]
    (choice,) = served.chat(messages, tools=TOOLS, max_tokens=60).choices
    assert calls_of(choice) == [("get_weather", {"city": "Rome"})]


def test_two_calls_in_a_stream(served):
    state = ChatCompletionStreamState()
    messages = question("What is the weather in Oslo and in Lima?")
    for chunk in served.chat(messages, tools=TOOLS, max_tokens=90, stream=True):
        state.handle_chunk(chunk)
    (choice,) = state.current_completion_snapshot.choices
    assert calls_of(choice) == [("get_weather", {"city": city}) for city in ("Oslo", "Lima")]
    assert choice.finish_reason == "tool_calls"


def test_a_demanded_call(served):
    messages = question("I like Porto.")
    (choice,) = served.chat(messages, tools=TOOLS, tool_choice=TOOLS[0], max_tokens=60).choices
    ((name, arguments),) = calls_of(choice)
    Draft202012Validator(CITY).validate(arguments)
    assert (name, "Porto" in arguments["city"]) == ("get_weather", True)
