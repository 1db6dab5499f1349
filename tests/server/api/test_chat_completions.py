"""/v1/chat/completions through the official client, against transformers' replies."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serving import HELLO, Server, answer_of, text_of
from tokenizers import Tokenizer

STORY = [{"role": "user", "content": "Tell a story about a fox."}]


def ask(server, case, **fields):
    """Tools are shown to the model, and its calls come back as text."""
    messages = copy.deepcopy(case["messages"])
    for message in messages:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    if case.get("tools"):
        fields |= {"tools": case["tools"], "tool_choice": "none"}
    extra = {"chat_template_kwargs": {"enable_thinking": case["enable_thinking"]}}
    return server.chat(messages, extra_body=extra, **fields)


def content(completion):
    return completion.choices[0].message.content


def streamed_text(chunks, index=0):
    choices = [choice for chunk in chunks for choice in chunk.choices if choice.index == index]
    return "".join(choice.delta.content for choice in choices)


def test_replies_equal_those_of_transformers(raw_server, cases):
    for case in cases:
        reply = ask(raw_server, case)
        assert content(reply) == text_of(case)
        assert reply.choices[0].finish_reason == "stop"
        assert reply.usage.prompt_tokens == len(case["prompt_ids"])
        assert reply.usage.completion_tokens == len(case["reply_ids"])


def test_concurrent_streams_equal_them_too(raw_server, cases):
    with ThreadPoolExecutor(8) as pool:
        texts = pool.map(lambda case: streamed_text(ask(raw_server, case, stream=True)), cases)
    assert list(texts) == [text_of(case) for case in cases]


def test_shape_of_a_response(server, hello):
    reply = server.post("/v1/chat/completions", messages=HELLO, temperature=0, model="alias")
    assert reply["id"].startswith("chatcmpl-")
    assert reply["id"] != server.chat().id
    assert (reply["object"], reply["model"]) == ("chat.completion", "mini")
    assert reply["choices"] == [
        {
            "index": 0,
            "message": {
                "role": "assistant",
                "content": answer_of(hello),
                "reasoning": "A greeting.",
                "reasoning_content": "A greeting.",
                "refusal": None,
                "audio": None,
                "function_call": None,
            },
            "logprobs": None,
            "token_ids": None,
            "finish_reason": "stop",
            "stop_reason": None,
        }
    ]
    for name in ("prompt_logprobs", "prompt_token_ids", "service_tier", "system_fingerprint"):
        assert reply[name] is None
    assert reply["usage"]["total_tokens"] == len(hello["prompt_ids"] + hello["reply_ids"])


def test_shape_of_a_stream(server, hello):
    options = {"include_usage": True}
    opening, *tokens, usage = server.post(
        "/v1/chat/completions", messages=HELLO, temperature=0, stream=True, stream_options=options
    )
    assert opening["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    reasons = [chunk["choices"][0]["finish_reason"] for chunk in tokens]
    assert reasons == [None] * (len(hello["reply_ids"]) - 1) + ["stop"]
    assert not any("usage" in chunk for chunk in tokens)
    assert usage["choices"] == []
    assert usage["usage"]["completion_tokens"] == len(hello["reply_ids"])
    envelopes = {(chunk["id"], chunk["object"]) for chunk in (opening, *tokens, usage)}
    assert envelopes == {(opening["id"], "chat.completion.chunk")}


def test_usage_in_a_stream_comes_as_asked(server):
    assert not any(chunk.usage for chunk in server.chat(stream=True))
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = server.chat(stream=True, max_tokens=3, stream_options=options)
    assert [chunk.usage.completion_tokens for chunk in chunks] == [0, 1, 2, 3, 3]


def test_content_parts_are_joined(server, hello):
    parts = [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo!"}]
    reply = server.post("/tokenize", messages=[{"role": "user", "content": parts}])
    assert reply["tokens"] == hello["prompt_ids"]


def test_max_completion_tokens_wins(server):
    reply = server.chat(max_tokens=9, max_completion_tokens=2)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (2, "length")


@pytest.mark.parametrize("stop", ["I am", ["never", "x", "y", "z", "I am"]])
def test_stop_strings(raw_server, hello, stop):
    before = text_of(hello).partition("I am")[0]
    choice = raw_server.chat(stop=stop).choices[0]
    assert choice.message.content == before
    assert (choice.finish_reason, choice.stop_reason) == ("stop", "I am")
    assert streamed_text(raw_server.chat(stop=stop, stream=True)) == before
    kept = raw_server.chat(stop=stop, extra_body={"include_stop_str_in_output": True})
    assert content(kept) == before + "I am"


def test_stop_token_ids(server, hello):
    token = hello["reply_ids"][1]
    reply = server.chat(extra_body={"stop_token_ids": [token]})
    assert (reply.usage.completion_tokens, reply.choices[0].stop_reason) == (2, token)


def test_going_past_the_end(raw_server, hello):
    length = len(hello["reply_ids"]) + 5
    extra = {"ignore_eos": True, "skip_special_tokens": False}
    reply = raw_server.chat(max_tokens=length, extra_body=extra)
    assert content(reply).startswith(hello["reply"])
    assert reply.usage.completion_tokens == length
    longer = raw_server.chat(max_tokens=length + 9, extra_body={"min_tokens": length})
    assert longer.usage.completion_tokens >= length


def test_logprobs(server, hello, miniature):
    tokenizer = Tokenizer.from_file(str(miniature / "tokenizer.json"))
    scores = server.chat(logprobs=True, top_logprobs=3).choices[0].logprobs.content
    names = [tokenizer.decode([id], skip_special_tokens=False) for id in hello["reply_ids"]]
    assert [score.token for score in scores] == names
    for score in scores:
        assert len(score.top_logprobs) == 3
        assert score.top_logprobs[0].logprob == score.logprob
    margin = min(score.logprob - score.top_logprobs[1].logprob for score in scores)
    assert margin == pytest.approx(hello["least_margin"], abs=2e-3)

    _, *chunks = server.chat(logprobs=True, stream=True)
    streamed = [score for chunk in chunks for score in chunk.choices[0].logprobs.content]
    assert [(score.token, score.top_logprobs) for score in streamed] == [(n, []) for n in names]


def test_characters_split_across_tokens(raw_server):
    messages = [{"role": "user", "content": "Repeat: owl 🦊 你好"}]
    choice = raw_server.chat(messages, logprobs=True).choices[0]
    assert choice.message.content.endswith("🦊 你好")
    assert streamed_text(raw_server.chat(messages, stream=True)) == choice.message.content
    scores = choice.logprobs.content
    assert any("\ufffd" in score.token for score in scores)
    raw = b"".join(bytes(score.bytes) for score in scores)
    assert raw.decode() == choice.message.content + "<|im_end|>"


def test_choices_differ_and_a_seed_repeats_them(raw_server):
    fields = {"temperature": 1, "n": 3, "seed": -(2**63)}
    reply = raw_server.chat(STORY, **fields)
    texts = [choice.message.content for choice in reply.choices]
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    assert len(set(texts)) == 3
    assert reply.usage.prompt_tokens == raw_server.chat(STORY, max_tokens=1).usage.prompt_tokens
    chunks = list(raw_server.chat(STORY, stream=True, **fields))
    assert [streamed_text(chunks, index) for index in range(3)] == texts


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}])
def test_narrow_sampling_is_greedy(server, narrow):
    reply = server.chat(STORY, temperature=1, seed=1, extra_body=narrow)
    assert content(reply) == content(server.chat(STORY))


@pytest.mark.parametrize("name", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_penalties_change_a_repetitive_story(server, name):
    penalised = server.chat(STORY, max_tokens=80, extra_body={name: 2})
    assert content(penalised) != content(server.chat(STORY, max_tokens=80))


def test_logit_bias(raw_server):
    (token,) = raw_server.post("/tokenize", prompt="x")["tokens"]
    assert content(raw_server.chat(max_tokens=3, logit_bias={str(token): 100})) == "xxx"


def test_the_client_sees_errors_by_their_class(server):
    with pytest.raises(openai.BadRequestError, match="temperature"):
        server.chat(temperature=-1)
    with pytest.raises(openai.NotFoundError, match="`other` does not exist"):
        server.client.chat.completions.create(model="other", messages=HELLO)


def test_smollm2_by_its_hub_id(tessera, smollm2):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with Server(tessera, "serve", name, "--revision", smollm2.name) as server:
        assert [model.id for model in server.client.models.list()] == [name]
        assert "Paris" in content(server.chat(question, max_tokens=12))
        assert "Paris" in streamed_text(server.chat(question, max_tokens=12, stream=True))
