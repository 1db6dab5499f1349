"""Anthropic's Messages and OpenAI's Responses, on the miniature, through the official clients."""

import base64
import io
import json
import re
from itertools import groupby
from typing import Literal

import anthropic
import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from PIL import Image
from pydantic import BaseModel, TypeAdapter
from serving import HELLO, PATIENCE, Server, text_of

GREETING = "Hello! I am a miniature."
THINKING = {"type": "adaptive"}
both_ways = pytest.mark.parametrize("stream", [False, True])


class Count(BaseModel):
    n: Literal[1, 7, 20]  # Anthropic's client would leave bounds out of the schema


@pytest.fixture(scope="module")
def claude(server):
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    options = {"api_key": "unused", "max_retries": 0, "timeout": PATIENCE, "http_client": direct}
    with anthropic.Anthropic(base_url=server.url, **options) as client:
        yield client


def say(claude, messages=HELLO, stream=False, extra=(), **fields):
    fields = {"model": "mini", "max_tokens": 32000, "messages": messages, **fields}
    fields["extra_body"] = {"temperature": 0, **dict(extra)}
    if not stream:
        return claude.messages.create(**fields)
    with claude.messages.stream(**fields) as events:
        return events.get_final_message()


def respond(server, input=HELLO, stream=False, **fields):
    fields = {"model": "mini", "input": input, "temperature": 0, "store": False, **fields}
    if not stream:
        return server.client.responses.create(**fields)
    with server.client.responses.stream(**fields) as events:
        return list(events)[-1].response


def anthropic_tools(case):
    functions = [tool["function"].copy() for tool in case["tools"]]
    return [{"input_schema": each.pop("parameters"), **each} for each in functions]


def responses_tools(case):
    return [{"type": "function", **tool["function"]} for tool in case["tools"]]


def expected_calls(second):
    calls = second["messages"][1]["tool_calls"]
    return [(call["function"]["name"], call["function"]["arguments"]) for call in calls]


def events_of(server, path, headers=(), **fields):
    """A stream's events, once its framing has been checked."""
    response = server.request("POST", path, {"stream": True, "temperature": 0, **fields}, headers)
    *frames, rest = response.body.decode().split("\n\n")
    assert (response.status, rest) == (200, "")
    pairs = [re.fullmatch(r"event: (.+)\ndata: (.+)", frame).groups() for frame in frames]
    events = [json.loads(data) for _, data in pairs]
    assert [event["type"] for event in events] == [name for name, _ in pairs]
    return events


def outline(events):
    return [name for name, _ in groupby(event["type"] for event in events)]


@both_ways
def test_anthropic_tool_loops_follow_transformers(claude, loops, stream):
    for first, second in loops:
        fields = {"tools": anthropic_tools(first), "thinking": THINKING}
        salt = {"cache_salt": f"messages {stream} {second['messages']}"}
        reply = say(claude, first["messages"], stream, salt, **fields)
        calls = [block for block in reply.content if block.type == "tool_use"]
        assert [(call.name, call.input) for call in calls] == expected_calls(second)
        assert (reply.stop_reason, reply.usage.cache_read_input_tokens) == ("tool_use", 0)
        assert reply.usage.output_tokens == len(first["reply_ids"])

        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result["content"]}
            for call, result in zip(calls, second["messages"][2:], strict=True)
        ]
        history = [*first["messages"], {"role": "assistant", "content": reply.content}]
        history.append({"role": "user", "content": results})
        reply = say(claude, history, stream, salt, **fields)
        thought, answer = reply.content
        assert f"{thought.thinking}\n</think>\n\n{answer.text}" == text_of(second)
        assert thought.signature
        assert reply.stop_reason == "end_turn"
        cached, total = reply.usage.cache_read_input_tokens, len(second["prompt_ids"])
        assert cached >= len(first["prompt_ids"])
        assert reply.usage.input_tokens + cached == total
        counted = claude.messages.count_tokens(model="mini", messages=history, **fields)
        assert counted.input_tokens == total


@both_ways
def test_responses_tool_loops_follow_transformers(server, loops, stream):
    for first, second in loops:
        salt = {"cache_salt": f"responses {stream} {second['messages']}"}
        fields = {"tools": responses_tools(first), "extra_body": salt}
        reply = respond(server, first["messages"], stream, **fields)
        calls = [item for item in reply.output if item.type == "function_call"]
        assert [(call.name, json.loads(call.arguments)) for call in calls] == expected_calls(second)
        assert (reply.status, reply.usage.input_tokens_details.cached_tokens) == ("completed", 0)

        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": result["content"]}
            for call, result in zip(calls, second["messages"][2:], strict=True)
        ]
        reply = respond(server, [*first["messages"], *reply.output, *results], stream, **fields)
        thought = reply.output[0].content[0].text
        assert f"{thought}\n</think>\n\n{reply.output_text}" == text_of(second)
        assert reply.usage.input_tokens == len(second["prompt_ids"])
        assert reply.usage.input_tokens_details.cached_tokens >= len(first["prompt_ids"])
        assert reply.usage.output_tokens == len(second["reply_ids"])
        assert 0 < reply.usage.output_tokens_details.reasoning_tokens < reply.usage.output_tokens


def test_anthropic_events_are_in_order_and_fit_the_clients_types(server, loops):
    case = loops[2][0]  # reasoning, text and a call
    fields = {"messages": case["messages"], "tools": anthropic_tools(case), "thinking": THINKING}
    events = events_of(server, "/v1/messages?beta=true", **fields)
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert outline(events) == ["message_start", *block * 3, "message_delta", "message_stop"]
    assert [key for key, _ in groupby(event["index"] for event in events[1:-2])] == [0, 1, 2]
    TypeAdapter(list[anthropic.types.RawMessageStreamEvent]).validate_python(events)


def test_responses_events_are_in_order_and_fit_the_clients_types(server, loops):
    case = loops[2][0]
    events = events_of(server, "/v1/responses", input=case["messages"], tools=responses_tools(case))
    steps = ["created", "in_progress"]
    for text in ("reasoning_text", "output_text", "function_call_arguments"):
        inner = [f"{text}.delta", f"{text}.done"]
        inner = ["content_part.added", *inner, "content_part.done"] if "text" in text else inner
        steps += ["output_item.added", *inner, "output_item.done"]
    assert outline(events) == [f"response.{step}" for step in [*steps, "completed"]]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert items == events[-1]["response"]["output"]
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)


def test_the_billing_header_does_not_break_the_cache(claude):
    shared = {"type": "text", "text": "Be brief. " * 60, "cache_control": {"type": "ephemeral"}}
    usages = []
    for number in range(3):
        header = {"type": "text", "text": f"x-anthropic-billing-header: cch={number};"}
        question = [{"role": "user", "content": f"What is {number} + 1?"}]
        system = [header, shared] if number else [shared]
        usages.append(say(claude, question, system=system, max_tokens=1).usage)
    assert all(usage.cache_read_input_tokens > 200 for usage in usages[1:])
    assert len({usage.input_tokens + usage.cache_read_input_tokens for usage in usages}) == 1


def test_late_system_messages_extend_the_prompt(server, loops):
    case = loops[2][0]
    fields = {"tools": anthropic_tools(case), "thinking": THINKING, "max_tokens": 1}
    history, before = [*case["messages"]], 0
    for number in range(3):
        call = {"type": "tool_use", "id": "a", "name": "get_time", "input": {}}
        history += [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]},
            {"role": "system", "content": f"note {number}"},
        ]
        usage = server.post("/v1/messages", messages=history, **fields)["usage"]
        assert usage["cache_read_input_tokens"] >= before - 5  # but for the reply's opening
        before = usage["input_tokens"] + usage["cache_read_input_tokens"]


@both_ways
def test_why_a_message_stops(claude, stream):
    plain = say(claude, stream=stream, model="claude-haiku-4-5")
    assert ([block.text for block in plain.content], plain.stop_reason) == ([GREETING], "end_turn")
    stopped = say(claude, stream=stream, stop_sequences=[" am"])
    assert (stopped.content[0].text, stopped.stop_reason) == ("Hello! I", "stop_sequence")
    assert stopped.stop_sequence == " am"
    assert say(claude, stream=stream, max_tokens=2).stop_reason == "max_tokens"
    begun = say(claude, [*HELLO, {"role": "assistant", "content": "Hello! I"}], stream)
    assert begun.content[0].text == " am a miniature."
    hasty = say(claude, stream=stream, thinking={"type": "enabled", "budget_tokens": 1})
    assert hasty.content[0].thinking == "A"


@both_ways
def test_a_call_that_is_cut_off_says_so(server, claude, loops, stream):
    case = loops[1][0]
    limit = len(case["reply_ids"]) - 14
    fields = {"tools": anthropic_tools(case), "thinking": THINKING, "max_tokens": limit}
    message = say(claude, case["messages"], stream, **fields)
    assert message.stop_reason == "max_tokens"
    assert "text" not in message.content[-1].input
    fields = {"tools": responses_tools(case), "max_output_tokens": limit}
    reply = respond(server, case["messages"], stream, **fields)
    assert (reply.status, reply.output[-1].status) == ("incomplete", "incomplete")
    assert reply.incomplete_details.reason == "max_output_tokens"


def test_calls_and_formats_can_be_demanded(server, claude, loops):
    case = loops[0][0]
    choice = {"type": "any", "disable_parallel_tool_use": True}
    fields = {"tools": anthropic_tools(case), "thinking": THINKING}
    for each in (choice, {"type": "tool", "name": "get_weather"}):
        message = say(claude, case["messages"], tool_choice=each, **fields)
        assert [block.type for block in message.content] == ["thinking", "tool_use"]
        assert message.stop_reason == "tool_use"
    message = say(claude, case["messages"], tool_choice={"type": "none"}, **fields)
    assert message.stop_reason == "end_turn"
    parsed = claude.messages.parse(
        model="mini",
        max_tokens=200,
        messages=HELLO,
        output_format=Count,
        extra_body={"temperature": 0},
    )
    assert isinstance(parsed.parsed_output, Count)
    parsed = server.client.responses.parse(
        model="mini", input="Hello!", text_format=Count, temperature=0
    )
    assert isinstance(parsed.output_parsed, Count)


@both_ways
def test_namespaces_and_custom_tools_come_back_as_they_were_declared(server, stream):
    schema = {"properties": {"n": {"const": 1}}, "required": ["n"]}
    query = {"type": "function", "name": "query", "parameters": schema}
    tools = [{"type": "web_search"}, {"type": "namespace", "name": "mcp__db", "tools": [query]}]
    fields = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    call = respond(server, stream=stream, **fields).output[-1]
    assert (call.namespace, call.name, call.arguments) == ("mcp__db", "query", '{"n": 1}')

    patch = {"type": "custom", "name": "write_file"}
    question = [{"role": "user", "content": "Write to main.c: dog"}]
    custom = respond(server, question, stream, tools=[patch], tool_choice=patch).output[-1]
    assert (custom.type, custom.name) == ("custom_tool_call", "write_file")
    assert custom.input

    def as_chat(name, arguments):
        return {"function": {"name": name, "arguments": arguments}}

    calls = [as_chat("mcp__db__query", {"n": 1}), as_chat("write_file", {"input": custom.input})]
    results = [{"role": "tool", "content": text} for text in ("[no result]", "ok")]
    same = [*HELLO, {"role": "assistant", "tool_calls": calls}, *results]
    result = {"type": "custom_tool_call_output", "call_id": custom.call_id, "output": "ok"}
    replayed = respond(server, [*HELLO, call, custom, result], max_output_tokens=1)
    assert replayed.usage.input_tokens == server.post("/tokenize", messages=same)["count"]


def test_a_custom_tools_grammar_is_shown_to_the_model(server):
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin Patch"'}
    patch = {"type": "custom", "name": "apply_patch", "description": "Edits."}
    spelled = 'Edits.\n\nThe input must follow this lark grammar:\nstart: "*** Begin Patch"'
    given, same = (
        respond(server, tools=[patch | each], max_output_tokens=1).usage.input_tokens
        for each in ({"format": grammar}, {"description": spelled})
    )
    assert given == same


def test_a_history_with_unreadable_parts_can_be_replayed(server):
    def count(content):
        result = {"type": "tool_result", "tool_use_id": "a", "content": content}
        messages = [
            *HELLO,
            {"role": "assistant", "content": "Hm."},
            {"role": "user", "content": [result]},
        ]
        return server.post("/v1/messages/count_tokens", messages=messages)["input_tokens"]

    pdf = {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}
    blocks = [{"type": "document", "source": pdf}, {"type": "tool_reference", "tool_name": "grep"}]
    assert count(blocks) == count("[unreadable document left out]\ngrep")

    def output(content):
        return {"type": "function_call_output", "call_id": "a", "output": content}

    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    file = {"type": "input_file", "file_data": "JVBERi0="}
    given, same = (
        respond(server, [*HELLO, *items], max_output_tokens=1).usage.input_tokens
        for items in ([search, output([file])], [output("[unreadable file left out]")])
    )
    assert given == same


def test_images_are_seen_in_messages_and_in_results(server, claude):
    def png(colour):
        file = io.BytesIO()
        Image.new("RGB", (64, 64), colour).save(file, "PNG")
        return base64.b64encode(file.getvalue()).decode()

    def encoded():
        return server.metrics()["image_encodings_total"]

    def block(colour):
        source = {"type": "base64", "media_type": "image/png", "data": png(colour)}
        return {"type": "image", "source": source}

    def part(colour):
        return {"type": "input_image", "image_url": f"data:image/png;base64,{png(colour)}"}

    before = encoded()
    result = {"type": "tool_result", "tool_use_id": "a", "content": [block("#102030")]}
    say(claude, [{"role": "user", "content": [result, block("#203040")]}], max_tokens=1)
    assert encoded() == before + 2
    output = {"type": "function_call_output", "call_id": "a", "output": [part("#304050")]}
    respond(server, [{"role": "user", "content": [part("#405060")]}, output], max_output_tokens=1)
    assert encoded() == before + 4


def test_overflow_is_worded_for_each_agent(server, claude):
    long = [{"role": "user", "content": "word " * 3000}]
    with pytest.raises(anthropic.BadRequestError, match=r"too long: \d+ tokens > 2047 maximum"):
        say(claude, long, stream=True)
    with pytest.raises(openai.BadRequestError, match="maximum context length is 2048"):
        respond(server, long)
    failed = events_of(server, "/v1/responses", input=long)[-1]
    assert failed["type"] == "response.failed"
    assert failed["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"model": "other"}, 404, "does not exist"),
        ({"messages": []}, 400, "at least one"),
        ({"messages": [{"role": "tool", "content": "a"}]}, 400, "role"),
        ({"messages": [{"role": "user", "content": [{"type": "document"}]}]}, 400, "document"),
        ({"tools": [{"type": "web_search_20250305", "name": "web"}]}, 400, "web_search"),
        ({"tool_choice": {"type": "any"}}, 400, "no tools"),
        ({"thinking": {"type": "deep"}}, 400, "thinking"),
        ({"output_config": {"format": {"type": "json_schema", "schema": {"if": {}}}}}, 400, '"if"'),
    ],
)
def test_anthropic_errors(server, fields, status, words):
    response = server.request("POST", "/v1/messages", {"messages": HELLO, **fields})
    error = anthropic.types.ErrorResponse.model_validate(response.json()).error
    assert response.status == status
    assert error.type == {400: "invalid_request_error", 404: "not_found_error"}[status]
    assert words in error.message


@pytest.mark.parametrize(
    "fields",
    [
        {"input": []},
        {"input": [{"type": "computer_call"}]},
        {"conversation": "conv_1"},
        {"background": True},
        {"max_output_tokens": 0},
        {"tools": [{"type": "custom", "name": "patch", "format": {"type": "grammar"}}]},
        {"tool_choice": {"type": "allowed_tools"}},
    ],
)
def test_responses_errors_name_the_field(server, fields):
    response = server.request("POST", "/v1/responses", {"input": "Hello!", **fields})
    assert [response.error(400)["param"]] == list(fields)


def test_keys_heartbeats_and_failures_in_a_stream(tessera, miniature):
    flags = ["--api-key", "unused", "--heartbeat-interval", 0.02, "--queue-timeout", 0.5]
    key = {"x-api-key": "unused"}
    with Server(tessera, "serve", miniature, "--max-num-seqs", 1, "--threads", 1, *flags) as busy:
        assert busy.request("HEAD", "/api/hello").status == 200
        for path in ("/v1/messages", "/v1/messages/count_tokens", "/v1/responses"):
            assert busy.request("POST", path, {}).status == 401
        endless = {"prompt": "Once", "max_tokens": 4000, "ignore_eos": True, "n": 16}
        blocker = busy.send("POST", "/v1/completions", endless, key)
        busy.wait_for(num_requests_running=1)
        pings = events_of(busy, "/v1/messages", key, messages=HELLO)
        progress = events_of(busy, "/v1/responses", key, input="Hello!")
        blocker.close()
    assert outline(pings) == ["ping", "error"]
    assert pings[-1]["error"]["type"] == "overloaded_error"
    assert outline(progress) == ["response.created", "response.in_progress", "response.failed"]
    assert progress[-1]["response"]["error"]["code"] == "server_error"


def test_titles_search_results_and_examples_reach_the_model(server):
    def count(content, **tool):
        tools = [{"name": "f", "input_schema": {}} | tool]
        body = {"messages": [{"role": "user", "content": content}], "tools": tools}
        return server.post("/v1/messages/count_tokens", **body)["input_tokens"]

    text = [{"type": "text", "text": "Owls hunt."}]
    found = {"type": "search_result", "title": "Birds", "source": "a.org", "content": text}
    assert count([found]) == count("Birds\na.org\nOwls hunt.")
    for source in [{"type": "text", "data": "Owls hunt."}, {"type": "content", "content": text}]:
        document = {"type": "document", "title": "Birds", "context": "Old", "source": source}
        assert count([document]) == count("Birds\nOld\nOwls hunt.")
    described = count("Hi", description='Examples of arguments: [{"n": 1}]')
    assert count("Hi", input_examples=[{"n": 1}]) == described
