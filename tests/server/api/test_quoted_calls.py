"""Replies that quote tags or have stray ones, in each API. The program is the product but for the
model's choice of tokens, which follows a script (tests/text/scripted_model.c)."""

import json
import os
from array import array
from pathlib import Path

import anthropic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from serving import HELLO, PATIENCE, Server

REPLIES = json.loads((Path(__file__).parents[2] / "text" / "replies.json").read_text())
FUNCTIONS = [tool["function"] for tool in REPLIES["tools"]]
CASES = pytest.mark.parametrize("case", REPLIES["cases"], ids=lambda case: case["name"])
END = "\n</think>\n\n"
NUMBER = {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}}


def call(name="get_weather", **arguments):
    values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    return tmp_path_factory.mktemp("script") / "tokens"


@pytest.fixture(scope="module")
def serve(build_dir, miniature, script):
    program = build_dir / "tests" / "text" / "scripted_tessera"
    words = [program, "serve", miniature, "--threads", 1, "--language-model-only"]
    return lambda *flags: Server(*words, *flags, env=os.environ | {"TESSERA_SCRIPT": str(script)})


@pytest.fixture(scope="module", params=["plain", "drafting"])
def scripted(request, serve):
    drafts = ["--speculative-config", '{"method": "ngram", "num_speculative_tokens": 4}']
    with serve(*drafts if request.param == "drafting" else []) as running:
        yield running


@pytest.fixture
def encode(tokenizer):
    def ids(text, spelled=False):
        """Each character by itself makes no tag a token."""
        parts = list(text) if spelled else [text]
        return [id for part in parts for id in tokenizer.encode(part).ids]

    return ids


@pytest.fixture
def write(script, encode):
    def to_script(text, spelled=False):
        script.write_bytes(array("i", encode(text, spelled) + encode("<|im_end|>")).tobytes())

    return to_script


def tools(strict=False):
    return [{"type": "function", "function": each | {"strict": strict}} for each in FUNCTIONS]


def calls_of(message):
    functions = [each.function for each in message.tool_calls or []]
    return [{"name": f.name, "arguments": json.loads(f.arguments)} for f in functions]


# Each gives a reply's content and calls.


def by_chat(server, stream, thinks, strict=False):
    reply = server.chat(tools=tools(strict), stream=stream, extra_body={"enable_thinking": thinks})
    if stream:
        state = ChatCompletionStreamState()
        for chunk in reply:
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    (choice,) = reply.choices
    assert choice.finish_reason == ("tool_calls" if choice.message.tool_calls else "stop")
    return choice.message.content or "", calls_of(choice.message)


def by_messages(server, stream, thinks):
    fields = {"model": server.model, "max_tokens": 1100, "messages": HELLO}
    fields["tools"] = [{"name": f["name"], "input_schema": f["parameters"]} for f in FUNCTIONS]
    if thinks:
        fields["thinking"] = {"type": "enabled", "budget_tokens": 1024}
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    options = {"api_key": "unused", "max_retries": 0, "timeout": PATIENCE, "http_client": direct}
    with anthropic.Anthropic(base_url=server.url, **options) as client:
        if stream:
            with client.messages.stream(**fields) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**fields)
    calls = [{"name": b.name, "arguments": b.input} for b in reply.content if b.type == "tool_use"]
    assert reply.stop_reason == ("tool_use" if calls else "end_turn")
    assert thinks == any(block.type == "thinking" for block in reply.content)
    return "".join(block.text for block in reply.content if block.type == "text"), calls


def by_responses(server, stream, thinks):
    fields = {"model": server.model, "input": HELLO, "store": False, "stream": stream}
    fields["tools"] = [{"type": "function", **each} for each in FUNCTIONS]
    reply = server.client.responses.create(
        reasoning={"effort": "low" if thinks else "none"}, **fields
    )
    if stream:
        events = list(reply)
        reply = events[-1].response
        deltas = [each.delta for each in events if each.type == "response.output_text.delta"]
        assert "".join(deltas) == reply.output_text
    assert reply.status == "completed"
    items = [item for item in reply.output if item.type == "function_call"]
    return reply.output_text, [
        {"name": i.name, "arguments": json.loads(i.arguments)} for i in items
    ]


@CASES
@pytest.mark.parametrize("ask", [by_chat, by_messages, by_responses])
def test_a_reply_is_read_alike_in_every_api(scripted, write, case, ask):
    for stream in (False, True):
        for spelled in (False, True):
            write(case["model_writes"], spelled)
            assert ask(scripted, stream, case["thinking"]) == (case["content"], case["calls"])


# The grammar of strict tools has no room for the other cases' slips.
@pytest.mark.parametrize("case", REPLIES["cases"][:8], ids=lambda case: case["name"])
def test_strict_tools_leave_quotations_free(scripted, write, case):
    write(case["model_writes"])
    assert by_chat(scripted, True, case["thinking"], True) == (case["content"], case["calls"])


def test_no_call_gets_past_a_strict_schema(scripted, write):
    wrong = call(days="soon")
    write(f"```sh\nls\n\n{wrong}")
    assert by_chat(scripted, True, False, True) == (f"```sh\nls\n\n{wrong}", [])
    write(f"```\n{wrong}\n```\n{wrong}")
    content, calls = by_chat(scripted, True, False, True)
    assert content == f"```\n{wrong}\n```"
    assert isinstance(calls[0]["arguments"]["days"], int)


@pytest.mark.parametrize("lead", ["So.", "```sh\nls"])
def test_a_strict_call_keeps_its_value_whatever_that_resembles(scripted, write, lead):
    text = "```\n`a\n</param>"
    write(f"{lead}\n{call('write_file', text=text)}")
    calls = [{"name": "write_file", "arguments": {"text": text}}]
    assert by_chat(scripted, True, False, True) == (lead, calls)


@pytest.mark.parametrize("strict", [False, True])
def test_a_continued_message_may_have_opened_the_fence(scripted, write, strict):
    rest = f"\n{call(days='soon')}\n```"
    write(f"{rest}\n{call(city='Lima')}")
    messages = [*HELLO, {"role": "assistant", "content": "Like so:\n```xml"}]
    extra = {"continue_final_message": True, "enable_thinking": False}
    message = scripted.chat(messages, tools=tools(strict), extra_body=extra).choices[0].message
    assert message.content == rest
    assert calls_of(message) == [{"name": "get_weather", "arguments": {"city": "Lima"}}]


def test_broken_text_after_a_quotation_is_no_failure(scripted, script, encode, tokenizer):
    ids = [*encode("`a`"), tokenizer.token_to_id("¡"), *encode(" b<|im_end|>")]  # the byte A1
    script.write_bytes(array("i", ids).tobytes())
    assert by_chat(scripted, True, False, True) == ("`a`\ufffd b", [])


def test_a_dropped_tag_lets_no_call_past_a_strict_schema(serve, write):
    wrong = json.dumps({"name": "get_weather", "arguments": {"days": "soon"}})
    write(f"</think>{wrong}")
    with serve("--tool-call-parser", "hermes") as server:
        content, calls = by_chat(server, True, False, True)
    assert content.startswith('{"name": "get_weather')
    assert calls == []


def think(server, **extra):
    reply = server.chat(extra_body={"enable_thinking": True} | extra)
    message = reply.choices[0].message
    return message, reply.usage.completion_tokens_details.reasoning_tokens


QUOTING = ["Say `</think>` so.", f"```\n<think>\na{END}b\n```", "~~~\n</think>\n~~~"]
UNCLOSED = ["The ` key.", "```sh\nls"]


@pytest.mark.parametrize("reasoning", QUOTING + UNCLOSED)
def test_a_form_begins_after_the_real_tag(scripted, write, encode, reasoning):
    write(f"{reasoning}{END}Seven")
    message, tokens = think(scripted, **NUMBER)
    assert (message.reasoning, message.content) == (reasoning, "7")
    assert tokens == len(encode(f"{reasoning}\n"))


@pytest.mark.parametrize("reasoning", QUOTING + UNCLOSED)
def test_a_required_call_begins_after_the_real_tag(scripted, write, reasoning):
    write(reasoning + END + call(city="Oslo"))
    message, _ = think(scripted, tools=tools(), tool_choice="required")
    assert message.reasoning == reasoning
    assert calls_of(message) == [{"name": "get_weather", "arguments": {"city": "Oslo"}}]


def test_the_tag_that_demands_an_answer_counts_in_a_fence(scripted, write):
    write("```\n<think>\nls")
    message, _ = think(scripted, **NUMBER)
    assert (message.reasoning, message.content) == ("```\n<think>\nls", "7")


@pytest.mark.parametrize(
    "reasoning", [*QUOTING, f"```\na{END}b\n```\nSo.", "Say `", "```\n<think>"]
)
def test_a_budget_outlasts_quoted_tags_and_its_own_counts(scripted, script, encode, reasoning):
    overruled = encode("x") * len(encode("</think>\n\n"))
    ids = encode(reasoning) + overruled + encode("` Done.<|im_end|>")
    script.write_bytes(array("i", ids).tobytes())
    message, tokens = think(scripted, thinking_token_budget=len(encode(reasoning)))
    assert (message.reasoning, message.content) == (reasoning, "` Done.")
    assert tokens == len(encode(reasoning))


@pytest.mark.parametrize("spelled", [False, True])
@pytest.mark.parametrize("reasoning", ["So.", *UNCLOSED])
def test_a_budget_never_cuts_into_the_answer(scripted, write, encode, reasoning, spelled):
    answer = "Done. " * 10 + "Bye."
    write(reasoning + END + answer, spelled)
    message, _ = think(scripted, thinking_token_budget=len(encode(reasoning + END, spelled)) + 2)
    assert (message.reasoning, message.content) == (reasoning, answer)
