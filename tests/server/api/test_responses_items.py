"""What Codex and other agents put into a Responses request beyond messages and functions."""

import json

import pytest
from serving import HELLO, answer_of
from test_agent_apis import both_ways, respond

PATH = "/v1/responses"
OSLO = {"role": "user", "content": "What is the weather in Oslo?"}
PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer"},
    "metric": {"type": "boolean"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES}
WEATHER = {"type": "function", "name": "get_weather", "parameters": SCHEMA}


def size_of(server, input=HELLO, **fields):
    return server.post(PATH, input=input, max_output_tokens=1, **fields)["usage"]["input_tokens"]


def refusal(server, **fields):
    return server.request("POST", PATH, {"input": "Hi"} | fields).error(400)["message"]


@both_ways
def test_tools_may_arrive_as_an_item(server, stream):
    item = {"type": "additional_tools", "role": "developer", "tools": [WEATHER]}
    call = respond(server, [item, OSLO], stream).output[-1]
    assert (call.name, json.loads(call.arguments)["city"]) == ("get_weather", "Oslo")


def test_a_tool_that_is_defined_again_is_replaced(server):
    first = WEATHER | {"description": "An older and much longer description."}
    item = {"type": "additional_tools", "role": "developer", "tools": [WEATHER]}
    assert size_of(server, [item, OSLO], tools=[first]) == size_of(server, [OSLO], tools=[WEATHER])


@both_ways
def test_tools_that_a_search_has_found_can_be_called(server, stream):
    schema = {"properties": {"query": {"const": "weather"}}, "required": ["query"]}
    search = {"type": "tool_search", "execution": "client", "parameters": schema}
    fields = {"tools": [search], "parallel_tool_calls": False}
    call = respond(server, [OSLO], stream, tool_choice="required", **fields).output[-1]
    assert (call.type, call.execution) == ("tool_search_call", "client")
    assert call.arguments == {"query": "weather"}

    ping = {"type": "function", "name": "ping", "parameters": {"additionalProperties": False}}
    tools = [{"type": "namespace", "name": "net", "tools": [ping]}]
    found = {"type": "tool_search_output", "call_id": call.call_id, "tools": tools}
    choice = {"type": "function", "namespace": "net", "name": "ping"}
    call = respond(server, [OSLO, call, found], stream, tool_choice=choice, **fields).output[-1]
    assert (call.type, call.namespace, call.name) == ("function_call", "net", "ping")


@both_ways
def test_a_search_in_the_history_needs_no_declared_tool(server, stream):
    search = {"type": "tool_search_call", "call_id": "c1", "arguments": {"query": "weather"}}
    found = {"type": "tool_search_output", "call_id": "c1", "tools": [WEATHER]}
    reply = respond(server, [OSLO, search, found, OSLO], stream, tool_choice="required")
    assert reply.output[-1].name == "get_weather"


def test_a_namespace_is_described_once(server):
    one, other = ({"type": "function", "name": name, "description": "Does."} for name in "ab")
    space = {"type": "namespace", "name": "db", "description": "Orders.", "tools": [one, other]}
    first = one | {"name": "db__a", "description": "Does.\n\nAbout the tools of db: Orders."}
    assert size_of(server, tools=[space]) == size_of(
        server, tools=[first, other | {"name": "db__b"}]
    )


def test_a_message_from_another_agent_is_the_users(server, hello):
    parts = [{"type": "input_text", "text": "Hel"}]
    parts += [{"type": "encrypted_content", "encrypted_content": "lo!"}]
    reply = respond(server, [{"type": "agent_message", "author": "/root", "content": parts}])
    assert reply.output_text == answer_of(hello)
    assert reply.usage.input_tokens == len(hello["prompt_ids"])


@pytest.mark.parametrize("kind", ["file_search", "code_interpreter", "mcp", "shell", "apply_patch"])
def test_tools_that_the_server_would_have_to_run_are_refused(server, kind):
    assert f'"{kind}"' in refusal(server, tools=[WEATHER, {"type": kind}])


def test_web_search_is_passed_over_only_beside_the_clients_tools(server):
    search = {"type": "web_search"}
    assert size_of(server, tools=[search, WEATHER]) == size_of(server, tools=[WEATHER])
    assert '"web_search"' in refusal(server, tools=[search])


@pytest.mark.parametrize("fields", [{"n": 2}, {"use_beam_search": True}, {"structural_tag": "a"}])
def test_what_a_chat_would_not_ignore_is_not_ignored(server, fields):
    assert refusal(server, **fields).startswith(*fields)


def test_definitions_of_tools_are_limited(server):
    assert "1024 items" in refusal(server, tools=[{"name": f"f{i}"} for i in range(1025)])
    assert "16384 definitions" in refusal(server, tools=[{"name": "f"}] * 16385)


@both_ways
def test_logprobs_are_those_of_the_answers_tokens(server, stream):
    question = [{"role": "user", "content": "Repeat: owl 🦊 你好"}]
    fields = {"include": ["message.output_text.logprobs"], "top_logprobs": 3}
    (part,) = respond(server, question, stream, **fields).output[-1].content
    assert b"".join(bytes(score.bytes) for score in part.logprobs).decode() == part.text
    chat = server.chat(question, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    same = chat[-1 - len(part.logprobs) : -1]
    for score, other in zip(part.logprobs, same, strict=True):
        assert (score.token, len(score.top_logprobs)) == (other.token, 3)
        assert score.logprob == pytest.approx(other.logprob, abs=1e-4)
    assert respond(server, question, stream).output[-1].content[0].logprobs == []


def test_each_delta_has_its_own_logprobs(server):
    fields = {"model": "mini", "input": "Hello!", "temperature": 0, "top_logprobs": 1}
    events = list(server.client.responses.create(stream=True, **fields))
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert len(deltas) > 2
    for event in deltas:
        assert "".join(score.token for score in event.logprobs) == event.delta


@both_ways
def test_only_a_completed_response_has_its_time(server, stream):
    reply = respond(server, stream=stream)
    assert reply.completed_at >= reply.created_at
    assert respond(server, stream=stream, max_output_tokens=1).to_dict()["completed_at"] is None


@both_ways
def test_reasoning_can_be_left_out(server, stream):
    reply = respond(server, stream=stream, extra_body={"include_reasoning": False})
    assert [item.type for item in reply.output] == ["message"]


def filler(count):
    words = "apple stone cloud paper lamp chair bread music window"
    turns = (
        {"role": role, "content": words} for _ in range(count) for role in ("user", "assistant")
    )
    return list(turns)


def cut_at(server, head, items, size, **fields):
    """How many of the items must be dropped for a prompt of this size."""
    counts = [
        server.post("/tokenize", messages=[*head, *items[cut:]], **fields)["count"]
        for cut in range(len(items))
    ]
    return counts.index(size)


@both_ways
def test_truncation_drops_the_oldest_items_and_keeps_the_instructions(server, stream):
    items = [*filler(80), *HELLO]
    assert "maximum context length" in refusal(server, input=items)
    fields = {"instructions": "Be brief.", "truncation": "auto", "max_output_tokens": 500}
    reply = respond(server, items, stream, **fields)
    assert reply.truncation == "auto"
    assert 700 < reply.usage.input_tokens <= 2048 - 500
    system = [{"role": "system", "content": "Be brief."}]
    assert cut_at(server, system, items, reply.usage.input_tokens) > 0
    assert size_of(server, truncation="auto") == size_of(server)
    assert "maximum context length" in refusal(server, input="owl " * 3000, truncation="auto")
    assert "auto or disabled" in refusal(server, truncation="middle")


def test_a_truncated_tool_loop_keeps_its_task_and_its_prefix(server):
    items, messages, extended, last = [], [], 0, 0
    for step in range(90):
        call = {"name": "f", "arguments": "{}"}
        items += [{"type": "function_call", "call_id": str(step), **call}]
        items += [{"type": "function_call_output", "call_id": str(step), "output": "owl " * 9}]
        messages += [{"role": "assistant", "tool_calls": [{"function": call}]}]
        messages += [{"role": "tool", "content": "owl " * 9}]
        if step >= 70:
            size = size_of(server, [OSLO, *items], truncation="auto")
            extended += size > last
            last = size
    assert extended >= 15
    cut = cut_at(server, [OSLO], messages, last)
    assert cut > 0
    assert messages[cut]["role"] == "assistant"


@pytest.mark.parametrize("text", ['"a":"b",' * 12, "\x01" * 100], ids=["quotes", "controls"])
def test_truncation_of_dense_text_leaves_a_third_of_the_context(server, text):
    turn = [{"role": role, "content": text} for role in ["user", "assistant"]]
    count = server.client.responses.input_tokens.count
    for turns in range(20, 30):
        size = count(input=turns * turn + HELLO, truncation="auto").input_tokens
        assert 2048 // 3 < size < 2048
