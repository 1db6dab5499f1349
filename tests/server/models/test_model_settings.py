"""What a checkpoint's generation and processor configs ask for is done, or refused by name."""

import json

import pytest
from load.edited import Checkpoint, Stored
from media.pictures import asking, halves
from serving import Server, failure_line, run

OVERRIDE = "--override-generation-config"


def amend(path, members):
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


def reply_ids(server, prompt, **fields):
    fields = {"prompt": prompt, "max_tokens": 30, "return_token_ids": True} | fields
    return server.post("/v1/completions", **fields)["choices"][0]["token_ids"]


@pytest.mark.parametrize(("key", "length"), [("suppress_tokens", 1), ("bad_words_ids", 3)])
def test_banned_tokens(tessera, copy, hello, key, length):
    """The reply is the usual one, up to the last token of the phrase."""
    usual = hello["reply_ids"]
    banned = [usual[2], 10**6] if length == 1 else [usual[:3], [usual[0], 10**6]]
    amend(copy / "generation_config.json", {key: banned})
    with Server(tessera, "serve", copy) as server:
        reply = reply_ids(server, hello["prompt_ids"], temperature=0)
    assert reply[:2] == usual[:2]
    assert reply[2] != usual[2]


def test_stop_strings_are_for_requests_that_have_none(tessera, copy):
    amend(copy / "generation_config.json", {"stop_strings": ["never said", " am"]})
    with Server(tessera, "serve", copy) as server:
        assert server.chat().choices[0].message.content == "Hello! I"
        assert server.chat(stop=" mini").choices[0].message.content == "Hello! I am a"


@pytest.mark.parametrize(
    ("file", "flags", "is_greedy"),
    [
        ("generation_config.json", [], True),
        ("generation_config.json", [OVERRIDE, '{"do_sample": true}'], False),
        ("generation_config.json", [OVERRIDE, '{"temperature": 50}'], False),
        ("config.json", [], True),
    ],
)
def test_do_sample(tessera, copy, hello, file, flags, is_greedy):
    amend(copy / file, {"do_sample": False, "temperature": 50})
    if file == "config.json":
        (copy / "generation_config.json").unlink()
    with Server(tessera, "serve", copy, *flags) as server:
        assert (reply_ids(server, hello["prompt_ids"], seed=1) == hello["reply_ids"]) == is_greedy
        assert reply_ids(server, hello["prompt_ids"], seed=1, temperature=50) != hello["reply_ids"]


def test_an_overridden_end_token(tessera, miniature, hello):
    ends = json.dumps({"eos_token_id": hello["reply_ids"][2]})
    with Server(tessera, "serve", miniature, OVERRIDE, ends) as server:
        assert reply_ids(server, hello["prompt_ids"], temperature=0) == hello["reply_ids"][:3]


@pytest.mark.parametrize(
    ("key", "value", "neutral"),
    [
        ("num_beams", 4, 1),
        ("typical_p", 0.5, 1.0),
        ("no_repeat_ngram_size", 3, 0),
        ("forced_bos_token_id", 0, None),
        ("sequence_bias", [[[5], -1.0]], []),
        ("token_healing", True, False),
    ],
)
def test_what_is_not_implemented_is_refused_until_it_is_undone(tessera, copy, key, value, neutral):
    amend(copy / "generation_config.json", {key: value})
    cause, remedy = failure_line(run(tessera, "plan", copy)).split("; ")
    assert key in cause
    assert run(tessera, "plan", copy, OVERRIDE, remedy.split("'")[1]).returncode == 0
    assert run(tessera, "plan", copy, "--generation-config", "vllm").returncode == 0
    amend(copy / "generation_config.json", {key: neutral, "max_length": 20, "other": 1})
    assert run(tessera, "plan", copy).returncode == 0


@pytest.mark.parametrize(
    ("flag", "members", "words"),
    [
        (OVERRIDE, {"max_tokens": 5}, "the key max_tokens is not implemented"),
        (OVERRIDE, {"suppress_tokens": ["a"]}, "suppress_tokens cannot be used"),
        (OVERRIDE, {"bad_words_ids": [[1, 2]] * 2000}, "bad_words_ids cannot be used"),
        (OVERRIDE, {"stop_strings": [""]}, "stop_strings cannot be used"),
        ("--hf-overrides", {"quantization_config": {"quant_method": "hqq"}}, '"hqq" is not'),
    ],
)
def test_a_bad_override(tessera, miniature, flag, members, words):
    assert words in failure_line(run(tessera, "plan", miniature, flag, json.dumps(members)))


@pytest.mark.parametrize(
    ("members", "mean", "deviation"),
    [
        ({"do_normalize": False}, 0, 1),
        ({"rescale_factor": 2 / 255}, 0.25, 0.25),
        ({"do_rescale": False, "image_mean": 51, "image_std": 102}, 0.2, 0.4),
    ],
)
def test_other_ways_to_normalize_pixels(tessera, copy, members, mean, deviation):
    path = copy / "preprocessor_config.json"
    usual = json.loads(path.read_text())

    def scores(changes):
        path.write_text(json.dumps(usual | changes))
        with Server(tessera, "serve", copy, "--dtype", "float32") as server:
            picture = asking(halves("red", "blue"))
            reply = server.chat(picture, max_tokens=3, logprobs=True, top_logprobs=5)
        return [top.logprob for at in reply.choices[0].logprobs.content for top in at.top_logprobs]

    assert scores(members) == scores({"image_mean": mean, "image_std": deviation}) != scores({})


def tower_warning(tessera, model):
    result = run(tessera, "generate", model, "--prompt", "x", "--max-tokens", 1)
    assert result.returncode == 0
    (line,) = (line for line in result.stderr.splitlines() if "images will be refused" in line)
    return line


@pytest.mark.parametrize(
    ("key", "value"), [("do_resize", False), ("resample", 0), ("patch_size", 14), ("merge_size", 1)]
)
def test_images_are_refused_if_they_would_be_prepared_wrongly(tessera, copy, key, value):
    amend(copy / "preprocessor_config.json", {key: value})
    assert key in tower_warning(tessera, copy)


def test_images_are_refused_if_the_tower_has_a_tensor_that_nothing_reads(tessera, copy):
    stray = "model.visual.blocks.0.attn.qkv.lora_A.weight"
    checkpoint = Checkpoint(copy)
    checkpoint.tensors[stray] = Stored.of("F32", [1])
    assert stray in tower_warning(tessera, checkpoint.write(copy))
