"""Results belong to the calls whose ids they name, in whatever order they come."""

import json
import random
import re

import pytest
from serving import HELLO

QUESTION = {"role": "user", "content": "What is the weather in Oslo and Lima for 3 days in metric?"}
CALLS = {city: {"city": city, "days": 3, "metric": True} for city in ("Oslo", "Lima")}


@pytest.fixture(scope="module")
def function(cases):
    tools = [tool["function"] for case in cases for tool in case["tools"] or []]
    return next(each for each in tools if each["name"] == "get_weather")


def as_chat(function, results):
    calls = [
        {"id": id, "function": {"name": "get_weather", "arguments": json.dumps(arguments)}}
        for id, arguments in CALLS.items()
    ]
    messages = [QUESTION, {"role": "assistant", "tool_calls": calls}]
    messages += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]
    return "/v1/chat/completions", {"messages": messages, "tools": [{"function": function}]}


def as_messages(function, results):
    calls = [
        {"type": "tool_use", "id": id, "name": "get_weather", "input": arguments}
        for id, arguments in CALLS.items()
    ]
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results]
    turns = [{"role": "assistant", "content": calls}, {"role": "user", "content": blocks}]
    tool = function | {"input_schema": function["parameters"]}
    body = {"messages": [QUESTION, *turns], "tools": [tool], "thinking": {"type": "adaptive"}}
    return "/v1/messages", body


def as_responses(function, results):
    items = [
        {"type": "function_call", "call_id": id, "name": "get_weather", "arguments": arguments}
        for id, arguments in CALLS.items()
    ]
    items += [{"type": "function_call_output", "call_id": id, "output": out} for id, out in results]
    return "/v1/responses", {"input": [QUESTION, *items], "tools": [function]}


def answer_in(path, whole):
    if path == "/v1/chat/completions":
        return whole["choices"][0]["message"]["content"]
    return (whole if path == "/v1/messages" else whole["output"][-1])["content"][-1]["text"]


def answer_in_stream(path, body):
    events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: {")]
    if path == "/v1/chat/completions":
        return "".join(each["choices"][0]["delta"].get("content", "") for each in events)
    if path == "/v1/messages":
        return "".join(each.get("delta", {}).get("text", "") for each in events)
    return "".join(each["delta"] for each in events if each["type"].endswith("output_text.delta"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", [as_chat, as_messages, as_responses])
def test_the_model_is_told_each_citys_own_weather(server, function, dialect, stream):
    path, body = dialect(function, [("Lima", "sunny"), ("Oslo", "foggy")])
    response = server.request("POST", path, body | {"temperature": 0, "stream": stream})
    answer = (
        answer_in_stream(path, response.body.decode())
        if stream
        else answer_in(path, response.json())
    )
    assert re.fullmatch(
        r"\W*(\w+ )*(Oslo\W+foggy|foggy in Oslo).*(Lima\W+sunny|sunny in Lima).*", answer
    )


def calling(*ids):
    calls = [{"id": id, "function": {"name": "f", "arguments": f'{{"of": "{id}"}}'}} for id in ids]
    return {"role": "assistant", "tool_calls": calls}


def result(id, text=None):
    return {"role": "tool", "tool_call_id": id, "content": text or id}


def seen(server, *messages):
    """The results as the model reads them."""
    tokens = server.post("/tokenize", messages=[*HELLO, *messages])["tokens"]
    prompt = server.post("/detokenize", tokens=tokens)["prompt"]
    return re.findall(r"<tool_response>\n(.*?)\n</tool_response>", prompt, re.DOTALL)


def late(id, text):
    return f'[result of the earlier call f {{"of": "{id}"}}]\n{text}'


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([calling("a", "b", "c"), result("b")], ["[no result]", "b"]),
        ([calling("a", "b"), result("b") | {"role": "function"}, result("a")], ["a", "b"]),
        ([calling("a"), calling("b"), result("b"), result("a")], ["a", "b"]),
        ([calling("a", "b"), result("b"), *HELLO, result("a")], ["a", "b"]),
        ([calling("a", "b", "c"), result("x"), result("a"), result(None, "y")], ["a", "x", "y"]),
        ([calling("", ""), result("", "1"), result("", "2")], ["1", "2"]),
        (
            [calling("a", "a", "b"), result("b"), result("a", "1"), result("a", "2")],
            ["1", "2", "b"],
        ),
        (
            [calling("a", "b"), result("a", "1"), result("a", "2"), result("b")],
            ["1", "b", late("a", "2")],
        ),
        (
            [calling("a", "b"), result("a"), calling("c"), result("b"), result("c")],
            ["a", "c", late("b", "b")],
        ),
        ([result("x"), calling("x"), result("y"), result("z")], ["x", "y", "z"]),
    ],
)
def test_results_that_are_missing_late_or_nameless(server, messages, expected):
    assert seen(server, *messages) == expected


def test_any_order_of_results_in_turns_that_repeat_their_ids(server):
    rng = random.Random(20)
    for _ in range(30):
        messages, expected = [], []
        for turn in range(rng.randint(1, 4)):
            ids = rng.sample(["a", "b", "ab", "call_0", "call_1", "call_10"], rng.randint(1, 6))
            expected += [f"{turn} {id}" for id in ids]
            messages += [calling(*ids)]
            messages += [result(id, f"{turn} {id}") for id in rng.sample(ids, len(ids))]
        assert seen(server, *messages) == expected


def test_an_error_names_a_moved_message_by_its_place_in_the_request(server):
    messages = [*HELLO, calling("a", "b"), result("b") | {"content": 7}, result("a")]
    error = server.request("POST", "/tokenize", {"messages": messages}).error(400)
    assert error["message"].startswith("messages[2].content")
