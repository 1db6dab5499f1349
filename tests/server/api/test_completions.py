"""/v1/completions, /tokenize, /detokenize and the routes that describe the server."""

import itertools
import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from serving import HELLO, Server, run, servable, text_of


def spell(tokenizer, ids):
    return tokenizer.decode(ids, skip_special_tokens=False)


def test_every_form_of_prompt(server, cases, tokenizer):
    ids = [case["prompt_ids"] for case in cases[:3]]
    texts = [spell(tokenizer, each) for each in ids]
    expected = [text_of(case) for case in cases[:3]]
    for prompt, count in (ids[0], 1), (texts[0], 1), (ids, 3), (texts, 3):
        reply = server.complete(prompt, max_tokens=99)
        assert [choice.text for choice in reply.choices] == expected[:count]
        assert reply.usage.prompt_tokens == sum(map(len, ids[:count]))


def test_choices_are_numbered_prompt_by_prompt(server, cases):
    prompts = [case["prompt_ids"] for case in cases[:2]]
    expected = [text_of(case) for case in cases[:2] for _ in range(2)]
    choices = server.complete(prompts, n=2, max_tokens=99).choices
    assert [(choice.index, choice.text) for choice in choices] == list(enumerate(expected))
    streamed = [""] * 4
    for chunk in server.complete(prompts, n=2, max_tokens=99, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == expected


def test_the_default_is_16_tokens(server):
    reply = server.complete("Once", extra_body={"ignore_eos": True})
    assert (reply.object, reply.usage.completion_tokens) == ("text_completion", 16)
    assert (reply.choices[0].finish_reason, reply.choices[0].logprobs) == ("length", None)


def test_echo_has_an_entry_for_each_token_and_for_the_end(server, hello, tokenizer):
    """As lm-evaluation-harness scores a continuation, and judges whether it was greedy."""
    ids = hello["prompt_ids"] + hello["reply_ids"]
    choice = server.complete([ids[:-1]], echo=True, logprobs=1, max_tokens=1, seed=1234).choices[0]
    scores = choice.logprobs
    assert choice.text == spell(tokenizer, ids[:-1])
    assert scores.tokens == [spell(tokenizer, [id]) for id in ids]
    assert scores.text_offset == [0, *itertools.accumulate(map(len, scores.tokens[:-1]))]
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
    for at in range(1, len(ids)):
        assert scores.top_logprobs[at][scores.tokens[at]] == scores.token_logprobs[at]
    for at in range(len(hello["prompt_ids"]), len(ids)):
        assert scores.token_logprobs[at] == max(scores.top_logprobs[at].values())


@pytest.mark.parametrize("max_tokens", [0, 3])
@pytest.mark.parametrize("prompt", ["x", "Repeat: 你好 owl"])
def test_echo_streams_the_same(server, prompt, max_tokens):
    fields = {"echo": True, "logprobs": 0, "max_tokens": max_tokens}
    fields["extra_body"] = {"ignore_eos": True}
    reply = server.complete(prompt, **fields)
    whole = reply.choices[0]
    assert whole.text.startswith(prompt)
    assert len(whole.logprobs.tokens) == reply.usage.prompt_tokens + max_tokens
    parts = [chunk.choices[0] for chunk in server.complete(prompt, stream=True, **fields)]
    assert "".join(part.text for part in parts) == whole.text
    assert [at for part in parts for at in part.logprobs.text_offset] == whole.logprobs.text_offset
    assert parts[-1].finish_reason == whole.finish_reason == "length"


def test_echo_alone(server):
    reply = server.complete("Hello", echo=True, max_tokens=0)
    assert (reply.choices[0].text, reply.usage.completion_tokens) == ("Hello", 0)


def test_tokens_that_read_alike_do_not_hide_the_best(server):
    def distinct(pairs):
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs)

    body = {"prompt": "Repeat: 🦊 你好", "echo": True, "max_tokens": 0, "logprobs": 20}
    response = server.request("POST", "/v1/completions", body)
    many = json.loads(response.body, object_pairs_hook=distinct)["choices"][0]["logprobs"]
    one = server.post("/v1/completions", **body | {"logprobs": 1})["choices"][0]["logprobs"]
    assert any(len(top) < 20 for top in many["top_logprobs"][1:])
    for top, best in zip(many["top_logprobs"][1:], one["top_logprobs"][1:], strict=True):
        assert max(top.values()) == pytest.approx(max(best.values()), abs=1e-4)


def test_logprobs_equal_those_of_transformers(tessera, miniature, tmp_path):
    folder = servable(miniature.parent / "tiny-moe", tmp_path)
    expected = load_file(folder / "expected.safetensors")
    tokens, logprobs = expected["tokens"], expected["logprobs"][:-1]
    with Server(tessera, "serve", folder, "--dtype=float32") as server:
        reply = server.complete(tokens.tolist(), echo=True, logprobs=1, max_tokens=0, temperature=2)
    scores = reply.choices[0].logprobs
    chosen = logprobs[np.arange(len(logprobs)), tokens[1:]]
    assert scores.token_logprobs[1:] == pytest.approx(chosen, abs=1e-3)
    best = [max(top.values()) for top in scores.top_logprobs[1:]]
    assert best == pytest.approx(logprobs.max(axis=1), abs=1e-3)


def test_dummy_weights_need_no_tokenizer(tessera, miniature):
    with Server(tessera, "serve", miniature.parent / "tiny-moe", "--load-format=dummy") as server:
        choice = server.complete([7, 8], echo=True, logprobs=0, max_tokens=0).choices[0]
        assert (choice.text, choice.logprobs.tokens) == ("", ["token_id:7", "token_id:8"])
        refused = server.request("POST", "/v1/completions", {"prompt": "text"})
        assert "no tokenizer" in refused.error(400)["message"]


def test_output_that_is_not_finite_is_an_error(tessera, copy):
    (weights,) = copy.glob("*.safetensors")
    data = weights.read_bytes()
    header = data[: 8 + int.from_bytes(data[:8], "little")]
    entry = json.loads(header[8:])["model.language_model.norm.weight"]
    begin, end = (len(header) + offset for offset in entry["data_offsets"])
    largest = b"\x7f" * (end - begin)  # finite, but no product with it is
    weights.write_bytes(data[:begin] + largest + data[end:])
    with Server(tessera, "serve", copy) as server:
        error = server.request("POST", "/v1/completions", {"prompt": "x"}).error(500)
        assert "not finite" in error["message"]
        streamed = server.request("POST", "/v1/completions", {"prompt": "x", "stream": True})
        assert streamed.error(500) == error


def test_tokenize_and_detokenize(server, tokenizer):
    text = "owl 🦊\0 你好<|im_end|>\r\n"
    ids = tokenizer.encode(text).ids
    reply = server.post("/tokenize", prompt=text)
    assert reply == {"tokens": ids, "count": len(ids), "max_model_len": 2048, "token_strs": None}
    assert server.post("/detokenize", tokens=ids) == {"prompt": text, "content": text}
    assert server.post("/tokenize", prompt="")["tokens"] == []
    assert server.post("/detokenize", tokens=[]) == {"prompt": "", "content": ""}


def test_tokenize_messages(server, hello, tokenizer):
    assert server.post("/tokenize", messages=HELLO)["tokens"] == hello["prompt_ids"]
    messages = [{"role": "developer", "content": "a<|im_end|>"}]
    ids = server.post("/tokenize", messages=messages, add_generation_prompt=False)["tokens"]
    assert spell(tokenizer, ids) == "<|im_start|>system\na<|im_end|><|im_end|>\n"
    assert ids.count(tokenizer.token_to_id("<|im_end|>")) == 1


def test_both_names_of_reasoning_reach_the_template(server, tokenizer):
    for name in "reasoning", "reasoning_content":
        messages = [*HELLO, {"role": "assistant", "content": None, name: "A fox."}]
        ids = server.post("/tokenize", messages=messages)["tokens"]
        assert "<think>\nA fox.\n</think>" in spell(tokenizer, ids)


def test_models(server, miniature):
    entries = server.client.models.list().data
    assert [(model.id, model.root, model.max_model_len) for model in entries] == [
        (name, str(miniature), 2048) for name in ("mini", "alias")
    ]


def test_version(server, tessera):
    version = server.request("GET", "/version").json()["version"]
    assert run(tessera, "--version").stdout == f"tessera {version}\n"
