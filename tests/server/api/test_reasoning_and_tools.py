"""Reasoning and tool calls on the miniature, through the official client."""

import json
import re

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from serving import HELLO, Server, failure_line, run, text_of

VLLM_FLAGS = "--reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser qwen3_coder"
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def agent(tessera, miniature):
    with Server(tessera, "serve", miniature, "--dtype", "float32", *VLLM_FLAGS.split()) as running:
        yield running


@pytest.fixture(scope="module")
def weather(cases):
    """Asks for two cities, and so for two calls."""
    return next(case for case in cases if case["reply"].count("<function=get_weather>") == 2)


def ask(server, messages=HELLO, stream=False, **fields):
    """The whole completion. The client's own accumulator puts a stream together."""
    if not stream:
        return server.chat(messages, **fields)
    state = ChatCompletionStreamState()
    options = {"include_usage": True}
    for chunk in server.chat(messages, stream=True, stream_options=options, **fields):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def message_of(completion):
    return completion.choices[0].message


def calls_of(completion):
    calls = message_of(completion).tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def parts_of(case):
    """The reasoning, and the answer up to its first call."""
    reasoning, answer = text_of(case).split("\n</think>\n\n")
    return reasoning, answer.partition("<tool_call>")[0].strip()


@both_ways
def test_tool_loops_follow_transformers(agent, loops, stream):
    for first, second in loops:
        question, turn, *results = second["messages"]
        reply = ask(agent, [question], stream, tools=first["tools"])
        message = message_of(reply)
        assert reply.choices[0].finish_reason == "tool_calls"
        assert (message.reasoning, message.content or "") == parts_of(first)
        functions = [call["function"] for call in turn["tool_calls"]]
        assert calls_of(reply) == [(each["name"], each["arguments"]) for each in functions]
        ids = [call.id for call in message.tool_calls]
        assert len(set(ids)) == len(ids)

        results = [each | {"tool_call_id": id} for each, id in zip(results, ids, strict=True)]
        history = [question, message.model_dump(), *results]
        prompt = agent.post("/tokenize", messages=history, tools=first["tools"])["tokens"]
        assert prompt == second["prompt_ids"]
        reply = ask(agent, history, stream, tools=first["tools"])
        message = message_of(reply)
        assert (message.reasoning, message.content) == parts_of(second)
        assert (reply.choices[0].finish_reason, message.tool_calls) == ("stop", None)

        history += [message.model_dump(), *HELLO]
        assert message_of(ask(agent, history, stream)).content == "Hello! I am a miniature."


def test_shape_of_streamed_calls(agent, weather):
    fields = {"messages": weather["messages"], "tools": weather["tools"], "temperature": 0}
    _, *chunks = agent.post("/v1/chat/completions", stream=True, **fields)
    assert len(chunks) == len(weather["reply_ids"])
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert not any(delta.get("content") for delta in deltas)
    calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
    (choice,) = agent.post("/v1/chat/completions", **fields)["choices"]
    assert choice["message"]["content"] is None
    for index, whole in enumerate(choice["message"]["tool_calls"]):
        first, *later = parts = [call for call in calls if call["index"] == index]
        assert first.keys() == {"index", "id", "type", "function"}
        assert (first["type"], first["function"]["name"]) == ("function", "get_weather")
        assert len(later) > 2
        assert all(call.keys() == {"index", "function"} for call in later)
        assert all(call["function"].keys() == {"arguments"} for call in later)
        joined = "".join(call["function"]["arguments"] for call in parts)
        assert joined == whole["function"]["arguments"]


@both_ways
def test_calls_and_reasoning_need_no_flags(server, weather, stream):
    reply = ask(server, weather["messages"], stream, tools=weather["tools"])
    assert (message_of(reply).reasoning, message_of(reply).content or "") == parts_of(weather)
    assert [name for name, _ in calls_of(reply)] == ["get_weather"] * 2


def test_reasoning_can_stay_in_the_content(raw_server, weather):
    reply = ask(raw_server, weather["messages"], tools=weather["tools"])
    assert message_of(reply).content == weather["reply"].partition("<tool_call>")[0]
    assert [name for name, _ in calls_of(reply)] == ["get_weather"] * 2


@both_ways
def test_a_call_that_is_cut_off_can_be_replayed(agent, cases, stream):
    case = next(case for case in cases if "<function=write_file>" in case["reply"])
    whole = message_of(ask(agent, case["messages"], tools=case["tools"])).tool_calls[0]
    limit = len(case["reply_ids"]) - 14
    reply = ask(agent, case["messages"], stream, tools=case["tools"], max_tokens=limit)
    assert reply.choices[0].finish_reason == "length"
    arguments = message_of(reply).tool_calls[0].function.arguments
    assert re.search(r'"text": "[^"]+$', arguments)
    assert whole.function.arguments.startswith(arguments)

    history = [*case["messages"], message_of(reply).model_dump(), {"role": "tool", "content": "no"}]
    assert ask(agent, history, stream, tools=case["tools"], max_tokens=1).usage.total_tokens > 0


@both_ways
def test_only_one_call_is_made_if_asked(agent, weather, stream):
    reply = ask(
        agent, weather["messages"], stream, tools=weather["tools"], parallel_tool_calls=False
    )
    assert calls_of(reply) == [("get_weather", {"city": "Perth", "days": 2})]
    assert reply.choices[0].finish_reason == "tool_calls"


@pytest.mark.parametrize("extra", [{}, NO_THINKING, {"thinking_token_budget": 2}])
def test_a_call_can_be_demanded(agent, weather, extra):
    tools = [*weather["tools"], {"type": "function", "function": {"name": "get_time"}}]
    fields = {"tools": tools, "extra_body": extra, "max_tokens": 100}
    assert not calls_of(ask(agent, **fields))

    required = ask(agent, tool_choice="required", **fields)
    assert required.choices[0].finish_reason == "tool_calls"
    assert calls_of(required)[0][0] in ("get_weather", "get_time")
    assert message_of(required).content is None

    named = ask(agent, weather["messages"], tool_choice=tools[-1], **fields)
    assert [name for name, _ in calls_of(named)] == ["get_time"]
    assert named.choices[0].finish_reason == "stop"


def test_a_demanded_call_outlasts_a_stop_in_the_reasoning(agent, hello):
    extra = {"stop_token_ids": [hello["reply_ids"][0]]}
    tools = [{"type": "function", "function": {"name": "get_time"}}]
    reply = ask(agent, tools=tools, tool_choice="required", extra_body=extra, max_tokens=60)
    assert reply.usage.completion_tokens_details.reasoning_tokens == 0
    assert calls_of(reply)[0][0] == "get_time"


def test_tool_choice_none_leaves_calls_as_text(agent, weather):
    reply = ask(agent, weather["messages"], tools=weather["tools"], tool_choice="none")
    assert message_of(reply).content == text_of(weather).partition("</think>\n\n")[2]
    assert (reply.choices[0].finish_reason, message_of(reply).tool_calls) == ("stop", None)


@both_ways
def test_reasoning_has_both_names_and_is_counted(agent, hello, stream):
    reply = ask(agent, stream=stream, n=2)
    for choice in reply.choices:
        assert (choice.message.reasoning, choice.message.content) == parts_of(hello)
        assert choice.message.reasoning_content == choice.message.reasoning
    (tag,) = agent.post("/tokenize", prompt="</think>")["tokens"]
    counted = reply.usage.completion_tokens_details.reasoning_tokens
    assert counted == 2 * hello["reply_ids"].index(tag)


@pytest.mark.parametrize(
    "extra",
    [
        NO_THINKING,
        {"enable_thinking": "false"},
        *(
            {"chat_template_kwargs": {"enable_thinking": off}}
            for off in ("false", "False", 0, "no")
        ),
        {"reasoning_effort": "none"},
        {"reasoning": {"effort": "none"}},
        {"reasoning": {"enabled": False}},
        {"thinking": {"type": "disabled"}},
        {"reasoning_effort": "high"} | NO_THINKING,
    ],
)
def test_thinking_can_be_turned_off(agent, hello, extra):
    reply = ask(agent, extra_body=extra)
    assert message_of(reply).to_dict(exclude_none=True) == {
        "role": "assistant",
        "content": parts_of(hello)[1],
    }
    assert reply.usage.completion_tokens_details.reasoning_tokens == 0


@both_ways
def test_reasoning_can_be_left_out(agent, raw_server, hello, stream):
    for each in (agent, raw_server):
        reply = ask(each, stream=stream, extra_body={"include_reasoning": False})
        assert (message_of(reply).content, message_of(reply).model_extra) == (
            parts_of(hello)[1],
            {} if stream else {"reasoning": None},
        )
        assert reply.usage.completion_tokens == len(hello["reply_ids"])


def test_the_servers_defaults(tessera, miniature, hello):
    flags = ["--reasoning-field=reasoning_content"]
    flags += ["--default-chat-template-kwargs", '{"enable_thinking": "false"}']
    with Server(tessera, "serve", miniature, *flags) as server:
        assert message_of(ask(server)).model_extra == {"reasoning": None}
        for extra in [
            {"reasoning_effort": "low"},
            {"chat_template_kwargs": {"enable_thinking": 1}},
        ]:
            message = message_of(ask(server, extra_body=extra))
            assert message.model_extra == {
                "reasoning_content": parts_of(hello)[0],
                "reasoning": None,
            }


@both_ways
def test_endless_thinking_ends_at_its_budget(agent, stream):
    (tag,) = agent.post("/tokenize", prompt="</think>")["tokens"]
    endless = {"logit_bias": {str(tag): -100}, "max_tokens": 60}
    reply = ask(agent, stream=stream, extra_body={"ignore_eos": True}, **endless)
    assert reply.choices[0].finish_reason == "length"
    assert reply.usage.completion_tokens_details.reasoning_tokens == 60
    assert not message_of(reply).content

    extra = {"ignore_eos": True, "thinking_token_budget": 32}
    limited = ask(agent, stream=stream, extra_body=extra, **endless)
    assert limited.usage.completion_tokens_details.reasoning_tokens == 32
    assert message_of(reply).reasoning.startswith(message_of(limited).reasoning)
    assert message_of(limited).content


@pytest.mark.parametrize("budget", [0, 1, 1000])
def test_the_answer_follows_any_budget(agent, hello, budget):
    reply = ask(agent, extra_body={"thinking_token_budget": budget})
    assert message_of(reply).content == parts_of(hello)[1]
    assert reply.usage.completion_tokens_details.reasoning_tokens <= budget


@pytest.mark.parametrize(
    "extra",
    [{"thinking_budget": 1}, {"reasoning": {"max_tokens": 1}}, {"thinking": {"budget_tokens": 1}}],
)
def test_a_budget_may_be_spelled_as_other_providers_do(agent, extra):
    assert ask(agent, extra_body=extra).usage.completion_tokens_details.reasoning_tokens == 1


def test_the_presence_penalty_ignores_the_prompt(agent):
    """Only a first token is drawn, so nothing has been generated that a penalty could count."""
    fields = {"temperature": 5, "n": 32, "seed": 1, "max_tokens": 1, "extra_body": NO_THINKING}
    messages = [{"role": "user", "content": "Repeat: bear bread apple barn forest ladder"}]
    plain, penalised = (ask(agent, messages, presence_penalty=x, **fields) for x in (0, 2))
    assert penalised.choices == plain.choices


@both_ways
def test_stop_strings_wait_for_the_answer(agent, hello, stream):
    reply = ask(agent, stream=stream, stop=["greeting", "\n", "a mini"])
    assert (message_of(reply).reasoning, message_of(reply).content) == (
        "A greeting.",
        "Hello! I am ",
    )
    raw = agent.complete(hello["prompt_ids"], stop="greeting")
    assert raw.choices[0].text == "A "


def test_the_final_message_can_be_continued(agent):
    begun = {"role": "assistant", "reasoning": "A greeting.", "content": "Hello! I "}
    reply = ask(agent, [*HELLO, begun], extra_body={"continue_final_message": True})
    assert message_of(reply).to_dict(exclude_none=True) == {
        "role": "assistant",
        "content": " am a miniature.",
    }


def tool(**function):
    return {"type": "function", "function": {"name": "f"} | function}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": [tool()] * 1025}, "1024 items"),
        ({"tools": [tool(description="x" * (4 << 20))]}, "4194304 bytes"),
        ({"tools": [tool(), tool(name="a>b")]}, "tools[1].function.name"),
        ({"tools": [tool(name="a" * 257)]}, "1 to 256 bytes"),
        ({"tools": [tool(parameters=[])]}, "parameters must be an object"),
        ({"tools": [tool(description=1)]}, "description must be a string"),
        ({"tools": [{"type": "web_search"}]}, 'must be "function"'),
        ({"tool_choice": tool(name="g"), "tools": [tool()]}, "not among the tools"),
        ({"tool_choice": "any", "tools": [tool()]}, "tool_choice must be"),
        ({"reasoning_effort": "huge"}, "must be none"),
        ({"thinking_token_budget": -2}, "must be an integer"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "both true"),
    ],
)
def test_bad_fields(agent, fields, words):
    error = agent.request("POST", "/v1/chat/completions", {"messages": HELLO} | fields).error(400)
    assert error["param"] == next(iter(fields))
    assert words in error["message"]


def test_a_template_without_calls_refuses_tools(tessera, miniature):
    with Server(tessera, "serve", miniature, "--chat-template={{ messages[0].role }}") as server:
        body = {"messages": HELLO, "tools": [tool()], "max_tokens": 1}
        error = server.request("POST", "/v1/chat/completions", body).error(400)
        assert "qwen3_coder" in error["message"]
        assert server.post("/v1/chat/completions", tool_choice="none", **body)["choices"]


@pytest.mark.parametrize(
    "flag",
    [
        "--reasoning-parser",
        "--reasoning-field",
        "--tool-call-parser",
        "--default-chat-template-kwargs",
    ],
)
def test_bad_flags(tessera, miniature, flag):
    assert flag in failure_line(run(tessera, "serve", miniature, "--port=0", flag, "mistral"), 2)


def test_the_chat_command_does_not_replay_reasoning(tessera, miniature, hello):
    """The template reports the conversation that it is given, at the second question."""
    template = "{{ raise_exception(messages[1] | tojson) if messages | length > 2 else '' }}"
    template += (miniature / "chat_template.jinja").read_text()
    flags = ["--chat-template", template, "--temperature=0"]
    result = run(tessera, "chat", miniature, *flags, stdin="Hello!\nHello!\n")
    reasoning, answer = parts_of(hello)
    assert result.stdout == answer + "\n"
    assert reasoning + "\n\n" in result.stderr
    assert json.dumps({"role": "assistant", "content": answer}) in result.stderr
