"""Constrained replies, from random weights and from the miniature."""

import json
import re
import shutil
from typing import Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field
from schemas import SCHEMAS, array, closed, integer, string
from serving import HELLO, Server, text_of

NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
CLOSING = ['"', "]", "}", "@", "<|im_end|>"]
ONE_LAYER = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
ENDLESS_SEARCH = "x|(?=[ab]*a[ab]{22}$)[ab]*b[ab]{22}"


def json_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def tool(name, parameters, **members):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **members}}


def validate(schema, text):
    checker = Draft202012Validator.FORMAT_CHECKER
    Draft202012Validator(schema, format_checker=checker).validate(json.loads(text))


def serve_noise(tessera, model, **config):
    flags = ["--load-format", "dummy", "--hf-overrides", json.dumps(ONE_LAYER | config)]
    return Server(tessera, "serve", model, "--threads", 1, "--language-model-only", *flags)


def sample(server, bias, **fields):
    """Four choices, with a bias on the tokens of some texts."""
    ids = {server.post("/tokenize", prompt=text)["tokens"][0]: bias[text] for text in bias}
    fields = {"n": 4, "seed": 1, "max_tokens": 600, "logit_bias": ids, **NO_THINKING, **fields}
    sampling = {"temperature": 1, "top_k": 0, "top_p": 1}
    return server.post("/v1/chat/completions", messages=HELLO, **sampling, **fields)["choices"]


@pytest.fixture(scope="module")
def noise(tessera, miniature):
    """The miniature's vocabulary on random weights."""
    with serve_noise(tessera, miniature) as running:
        yield running


@pytest.fixture(scope="module")
def babble(noise):
    return lambda bias=None, **fields: sample(noise, bias or dict.fromkeys(CLOSING, 5), **fields)


def check_all_schemas(server, bias):
    finished = []
    for schema, _ in SCHEMAS:
        fields = {"response_format": json_schema(schema)}
        for choice in sample(server, dict.fromkeys(CLOSING, bias), **fields):
            finished.append(choice["finish_reason"] == "stop")
            if finished[-1]:
                validate(schema, choice["message"]["content"])
    print(f"{sum(finished)} of {len(finished)} finished")
    assert sum(finished) >= 0.9 * len(finished)


def test_random_weights_write_valid_json(noise):
    check_all_schemas(noise, 5)


def test_random_weights_write_valid_json_in_qwens_vocabulary(tessera, copy, qwen_data):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(qwen_data / "tokenizer" / name, copy / name)
    config = json.loads((copy / "config.json").read_text())
    config["text_config"]["eos_token_id"] = None
    (copy / "config.json").write_text(json.dumps(config))
    (copy / "generation_config.json").unlink()
    with serve_noise(tessera, copy, vocab_size=248320, hidden_size=32) as server:
        check_all_schemas(server, 9)


def test_random_weights_make_valid_calls(babble):
    parameters = {
        "edit": closed(path=string(minLength=1, maxLength=8), lines=array(integer(minimum=1))),
        "edit_all": closed(mode={"enum": ["a", "2", None]}, on={"type": ["boolean", "null"]}),
        "find": closed(what={"anyOf": [string(maxLength=2), integer(minimum=100)]}),
        "order": SCHEMAS[2][0],
        "wait": {"type": "object", "properties": {}, "additionalProperties": False},
    }
    tools = [tool(*each) for each in parameters.items()]
    bias = {"]": 4, "<|im_end|>": 5}
    choices = babble(bias, tools=tools, tool_choice="required", n=24)
    assert {choice["finish_reason"] for choice in choices} == {"tool_calls"}
    for named in tools:
        for choice in babble(bias, tools=tools, tool_choice=named):
            (call,) = choice["message"]["tool_calls"]
            assert call["function"]["name"] == named["function"]["name"]
            choices.append(choice)
    for choice in choices:
        assert choice["message"]["content"] is None
        for call in choice["message"]["tool_calls"]:
            validate(parameters[call["function"]["name"]], call["function"]["arguments"])


def test_a_strict_tool_gets_valid_arguments_if_it_is_called(babble):
    schema = closed(n=integer(minimum=1, maximum=3))
    bias = {"<tool_call>": 6, "<|im_end|>": 6}
    messages = [
        each["message"] for each in babble(bias, tools=[tool("f", schema, strict=True)], n=16)
    ]
    assert {"tool_calls" in message for message in messages} == {False, True}
    for call in (call for message in messages for call in message.get("tool_calls", [])):
        validate(schema, call["function"]["arguments"])


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_strict_tool_that_cannot_be_enforced_gets_a_400(noise, babble, choice):
    schema = closed(tags=array(string(), uniqueItems=True))
    assert babble(tools=[tool("lax", schema)], tool_choice=choice, max_tokens=1)
    fields = {"tools": [tool("exact", schema, strict=True)], "tool_choice": choice}
    response = noise.request("POST", "/v1/chat/completions", {"messages": HELLO, **fields})
    assert re.search('"exact".*tags.*"uniqueItems"', response.error(400)["message"])


def test_a_strict_tool_gets_a_multiple_of_a_fraction(server):
    schema = closed(city=string(), days={"type": "number", "minimum": 5, "multipleOf": 0.5})
    question = {"role": "user", "content": "What is the weather in Oslo for 3 days?"}
    tools = [tool("get_weather", schema, strict=True)]
    fields = {"messages": [question], "tools": tools, "tool_choice": "required", "temperature": 0}
    (choice,) = server.post("/v1/chat/completions", **fields)["choices"]
    validate(schema, choice["message"]["tool_calls"][0]["function"]["arguments"])


def test_an_empty_string_does_not_take_in_the_closing_tag(server):
    schema = closed(name=string(maxLength=20), population=integer())
    question = {"role": "user", "content": "Describe Porto in JSON with name and population"}
    fields = {"tools": [tool("city", schema)], "tool_choice": "required", "temperature": 0}
    (choice,) = server.post("/v1/chat/completions", messages=[question], **fields)["choices"]
    for call in choice["message"]["tool_calls"]:
        validate(schema, call["function"]["arguments"])
        assert "</parameter" not in call["function"]["arguments"]


def test_a_large_tool_can_be_demanded(babble):
    tools = [tool("f", {}, strict=True, notes="x" * 2**20)]
    assert babble(tools=tools, tool_choice="required")[0]["message"]["tool_calls"]


def test_the_rest_of_a_prefilled_call_is_content(server, loops):
    case = loops[0][0]
    thought, answer = text_of(case).split("\n</think>\n\n")
    cut = answer.index("</parameter>")
    begun = {
        "role": "assistant",
        "reasoning_content": thought,
        "content": answer[:cut] + "</parameter>",
    }
    fields = {"messages": [*case["messages"], begun], "continue_final_message": True}
    lax, strict = (
        server.post("/v1/chat/completions", tools=tools, temperature=0, **fields)["choices"][0]
        for tools in (
            case["tools"],
            [tool(**each["function"], strict=True) for each in case["tools"]],
        )
    )
    assert "</function>" in strict["message"]["content"]
    assert strict["message"]["content"] == lax["message"]["content"]


def test_with_tools_and_a_format_the_answer_is_a_call_or_has_the_format(babble):
    fields = {
        "tools": [tool("f", {}, strict=True)],
        "response_format": json_schema({"const": 1}),
        "n": 16,
    }
    replies = {(each["finish_reason"], each["message"]["content"]) for each in babble(**fields)}
    assert replies == {("stop", "1"), ("tool_calls", None)}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": {"type": "json_object"}}, r"(?s)\{.*\}"),
        ({"structured_outputs": {"json_object": True}}, r"(?s)\{.*\}"),
        ({"structured_outputs": {"json": '{"type": "boolean"}'}}, "true|false"),
        ({"structured_outputs": {"choice": ["né", "né non"]}}, "né|né non"),
        ({"structured_outputs": {"regex": r"\d{3}-[a-c]"}}, r"\d{3}-[a-c]"),
        ({"guided_json": {"type": "null"}, "ignore_eos": True, "min_tokens": 50}, "null"),
        ({"guided_choice": ["a", "b"], "bad_words": ["a"], "logprobs": True}, "b"),
        ({"guided_regex": "x{2,4}"}, "x{2,4}"),
    ],
)
def test_each_way_to_ask(babble, fields, pattern):
    for choice in babble(**fields):
        assert choice["finish_reason"] == "stop"
        assert re.fullmatch(pattern, choice["message"]["content"])


def test_completions_are_constrained(noise):
    reply = noise.complete("Once", extra_body={"structured_outputs": {"choice": [" upon"]}})
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (" upon", "stop")


class Sum(BaseModel):
    n: int = Field(ge=0, le=99)
    sure: Literal["yes", "no"]


@pytest.mark.parametrize(
    ("extra", "reasoning"),
    [({}, "9 plus 1 makes 10."), ({"thinking_token_budget": 1}, "9"), (NO_THINKING, None)],
)
def test_the_constraint_starts_after_the_reasoning(server, cases, extra, reasoning):
    fields = {"model": server.model, "temperature": 0, "extra_body": extra}
    reply = server.client.chat.completions.parse(
        messages=cases[1]["messages"], response_format=Sum, **fields
    )
    message = reply.choices[0].message
    assert isinstance(message.parsed, Sum)
    assert getattr(message, "reasoning", None) == reasoning


def test_a_reply_cannot_end_while_it_reasons(babble):
    thinking = {"chat_template_kwargs": {}, "structured_outputs": {"choice": ["done"]}}
    assert {choice["message"]["content"] for choice in babble(**thinking)} == {"done"}


def test_preemption_changes_no_constrained_reply(tessera, miniature, server):
    pattern = r"(\d[a-f]-){70}end"
    fields = {"prompt": "Once", "guided_regex": pattern, "n": 4, "seed": 1, "max_tokens": 240}
    flags = ["--max-model-len", 256, "--kv-cache-memory-bytes", "1000K", "--max-num-seqs", 4]
    with Server(tessera, "serve", miniature, "--dtype", "float32", "--threads", 1, *flags) as small:
        choices = small.post("/v1/completions", **fields)["choices"]
        assert small.metrics()["num_preemptions_total"] > 0
    assert all(re.fullmatch(pattern, choice["text"]) for choice in choices)
    assert choices == server.post("/v1/completions", **fields)["choices"]


def test_a_reply_that_waits_for_a_mask_goes_on(babble):
    """Its second mask takes the fuel of several steps."""
    pattern = "0(x|(?=[ab]*a[ab]{12}$)[ab]*b[ab]{12})"
    assert {each["message"]["content"] for each in babble(guided_regex=pattern)} == {"0x"}


@pytest.mark.parametrize("method", ["mtp", "ngram"])
def test_speculation_changes_no_constrained_reply(tessera, miniature, server, cases, method):
    weather = next(case for case in cases if "Perth" in case["reply"])
    demands = [
        {"messages": weather["messages"], "tools": weather["tools"], "tool_choice": "required"},
        {"messages": cases[3]["messages"], "guided_regex": r"(\d, ){6}done", **NO_THINKING},
        {"messages": cases[4]["messages"], "guided_regex": r"Once[a-z .]{40}( The bear\.){4}"},
        {"messages": HELLO, "response_format": json_schema(Sum.model_json_schema()), "n": 3},
    ]
    config = {"method": method, "num_speculative_tokens": 4, "adaptive": False}
    flags = ["--dtype", "float32", "--speculative-config", json.dumps(config), "--threads", 1]
    with Server(tessera, "serve", miniature, *flags) as drafting:
        for demand in demands:
            fields = {"seed": 3, "max_tokens": 200, "return_token_ids": True, **demand}
            plain, drafted = (
                [
                    each["token_ids"]
                    for each in one.post("/v1/chat/completions", **fields)["choices"]
                ]
                for one in (server, drafting)
            )
            assert drafted == plain
        metrics = drafting.metrics()
    accepted = metrics["spec_decode_num_accepted_tokens_total"]
    assert 0 < accepted < metrics["spec_decode_num_draft_tokens_total"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"response_format": json_schema(array({}, uniqueItems=True))}, '"uniqueItems"'),
        ({"response_format": json_schema({"title": "x" * 2**20})}, "larger than"),
        ({"guided_regex": ENDLESS_SEARCH, "n": 16}, "too complex"),
        ({"guided_regex": f"0({ENDLESS_SEARCH})", **NO_THINKING}, "from here on"),
        ({"structured_outputs": {"grammar": "root ::= 'a'"}}, "grammar is not supported"),
        ({"structured_outputs": {"choice": ["a"], "regex": "a"}}, "only one"),
        ({"guided_regex": "a", "allowed_token_ids": [1]}, "allowed_token_ids"),
        ({"tools": [tool("f", {}, strict=True)], "allowed_token_ids": [1]}, "allowed_token_ids"),
        (
            {"tools": [tool("f", {})], "tool_choice": "required", "allowed_token_ids": [1]},
            "allowed",
        ),
        ({"tools": [tool("f", {}, strict="true")]}, "strict must be true or false"),
        ({"guided_regex": "a", "continue_final_message": True}, "cannot continue"),
    ],
)
def test_no_constraint_is_ignored(noise, fields, words):
    response = noise.request("POST", "/v1/chat/completions", {"messages": HELLO, **fields})
    assert re.search(words, response.error(400)["message"])
