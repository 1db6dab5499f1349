"""Speculative decoding changes no reply, and accepts what the head's trainer does."""

import json
import math
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import pytest
from caching import CHAT, EXACTLY, NO_DRAFTS, TEXT, TWO_SOCKETS
from load.edited import Stored, read_tensors, write_tensors
from serving import ENDLESS, HELLO, Server, answer_of, failure_line, run

STORY = [{"role": "user", "content": "Tell a story about a fox."}]
PARSERS = ["--reasoning-parser", "qwen3", "--enable-auto-tool-choice"]
PARSERS += ["--tool-call-parser", "qwen3_coder"]


def drafting(method, depth=3, **more):
    config = {"method": method, "num_speculative_tokens": depth, "adaptive": False} | more
    return ["--speculative-config", json.dumps(config)]


@pytest.fixture(scope="module")
def plain(tessera, miniature):
    with Server(tessera, "serve", miniature, *EXACTLY, *PARSERS, *NO_DRAFTS) as server:
        yield server


@pytest.fixture(scope="module")
def mtp(tessera, miniature):
    with Server(tessera, "serve", miniature, *EXACTLY, *PARSERS, *drafting("mtp")) as server:
        yield server


class Acceptance:
    """vLLM's counters, over a `with` block."""

    def __init__(self, server):
        self.server = server

    def __enter__(self):
        self.before = self.server.metrics()
        return self

    def __exit__(self, *_):
        change = {name: value - self.before[name] for name, value in self.server.metrics().items()}
        self.drafts = change["spec_decode_num_drafts_total"]
        self.checked = change["spec_decode_num_draft_tokens_total"]
        self.accepted = change["spec_decode_num_accepted_tokens_total"]
        self.by_position = [value for name, value in change.items() if "_per_pos_" in name]
        self.generated = change["generation_tokens_total"]
        self.prompts = change["request_prompt_tokens_count"]

    def assert_mixed(self):
        assert 0 < self.accepted < self.checked


def reply_ids(server, prompt, **fields):
    fields = {"temperature": 0, "max_tokens": 200, "return_token_ids": True} | fields
    return server.post(TEXT, prompt=prompt, **fields)["choices"][0]["token_ids"]


def assert_replies(server, cases, clients=1):
    with Acceptance(server) as counts, ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(lambda case: reply_ids(server, case["prompt_ids"]), cases))
    assert replies == [case["reply_ids"] for case in cases]
    counts.assert_mixed()
    return counts


def test_the_accepted_length_is_the_trainers_and_a_cached_prefix_keeps_it(mtp, cases):
    gains = [gain for case in cases for gain in case["accepted_lengths"]]
    for _ in ("computed", "cached"):
        counts = assert_replies(mtp, cases)
        length = (counts.generated - counts.prompts) / counts.drafts
        print(f"{length:.3f} tokens a step; the trainer has {sum(gains) / len(gains):.3f}")
        assert length == pytest.approx(sum(gains) / len(gains), rel=0.03)
        assert length == 1 + counts.accepted / counts.drafts
        assert counts.by_position == sorted(counts.by_position, reverse=True)
        assert len(counts.by_position) == 3
        assert sum(counts.by_position) == counts.accepted
    assert mtp.metrics()["prefix_cache_hits_total"] > sum(len(c["prompt_ids"]) for c in cases) / 2


@pytest.mark.parametrize(
    "flags",
    [
        [*EXACTLY, *drafting("mtp", 8), "--max-num-batched-tokens", 40],
        [*EXACTLY, *drafting("mtp", 1, draft_vocabulary=400), "--no-enable-prefix-caching"],
        [*EXACTLY, *drafting("ngram", 8, prompt_lookup_min=1)],
        [*EXACTLY, *drafting("suffix", 32)],
        [*EXACTLY, *drafting("auto", 12)],
        [*EXACTLY, "-sc.method", "qwen3_next_mtp"],
        [*TWO_SOCKETS, *drafting("mtp"), "--placement", "layer"],
        [*TWO_SOCKETS, *drafting("mtp"), "--placement", "replica"],
    ],
    ids=["few-rows", "small-head", "ngram", "suffix", "auto", "adaptive", "layer", "replica"],
)
def test_greedy_replies_in_batches_are_those_of_transformers(tessera, miniature, cases, flags):
    with Server(tessera, "serve", miniature, *flags) as server:
        assert_replies(server, cases, clients=1 if "-sc.method" in flags else 6)


def test_requests_that_are_preempted(tessera, miniature, plain, hello):
    fields = {"ignore_eos": True, "max_tokens": 150, "temperature": 1}
    flags = [*drafting("mtp"), "--max-model-len", 256, "--kv-cache-memory-bytes", "1600K"]
    with Server(tessera, "serve", miniature, *EXACTLY, *flags, "--max-num-seqs", 4) as server:
        body = {"prompt": hello["prompt_ids"], "n": 4, "seed": 1, "return_token_ids": True} | fields
        assert server.post(TEXT, **body)["choices"] == plain.post(TEXT, **body)["choices"]
        assert server.metrics()["num_preemptions_total"] > 0


def test_gguf_has_the_head(tessera, miniature_gguf, cases):
    flags = [*drafting("mtp"), "--kv-cache-dtype", "int8", "--threads", 1]
    with Server(tessera, "serve", miniature_gguf, *flags) as server:
        assert_replies(server, [case for case in cases if case["least_margin"] > 2])


def test_weights_that_are_quantized_while_loading(tessera, miniature, cases):
    flags = [*EXACTLY, "--quantization", "int4", "--dense-quantization", "int8"]
    with Server(tessera, "serve", miniature, *flags, *NO_DRAFTS) as server:
        own = [case | {"reply_ids": reply_ids(server, case["prompt_ids"])} for case in cases[:6]]
    with Server(tessera, "serve", miniature, *flags, *drafting("mtp")) as server:
        assert_replies(server, own)


def nearest(values, levels):
    return np.abs(values[..., None] - levels).argmin(-1).astype("u1")


def as_published(tensors):
    """FP8 in the MTP layer, as Qwen has it, and an NVFP4 head, as NVIDIA has."""
    e4m3 = np.array([(c % 8 + 8 * (c > 7)) * 2.0 ** (max(c // 8, 1) - 10) for c in range(127)])
    e2m1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for name, tensor in tensors.items():
        if not re.fullmatch(r"mtp\..*_proj\.weight|lm_head\.weight", name):
            yield name, tensor.dtype, tensor.shape, tensor.data
            continue
        x = tensor.values().ravel()
        (rows, columns), most = tensor.shape, np.abs(x).max()
        if name.startswith("mtp"):
            codes = nearest(np.abs(x) * 448 / most, e4m3) | (x < 0).astype("u1") << 7
            yield name, "F8_E4M3", [rows, columns], codes.tobytes()
            yield f"{name}_scale", "F32", [], np.float32(most / 448).tobytes()
            continue
        groups = x.reshape(-1, 16) * 6 * 448 / most
        scales = nearest(np.abs(groups).max(1) / 6, e4m3)
        codes = nearest(np.abs(groups) / e4m3[scales, None], e2m1) | (groups < 0).astype("u1") << 3
        yield name, "U8", [rows, columns // 2], (codes[:, ::2] | codes[:, 1::2] << 4).tobytes()
        yield f"{name}_scale", "F8_E4M3", [rows, columns // 16], scales.tobytes()
        yield f"{name}_scale_2", "F32", [], np.float32(most / 6 / 448).tobytes()


def test_a_quantized_head_drafts_nearly_as_well(tessera, copy, cases):
    tensors = {name: Stored(*rest) for name, *rest in as_published(read_tensors(copy))}
    for path in copy.glob("model.safetensors*"):
        path.unlink()
    write_tensors(copy / "model.safetensors", tensors)

    clear = [case for case in cases if case["least_margin"] > 4]
    gains = [gain for case in clear for gain in case["accepted_lengths"]]
    with Server(tessera, "serve", copy, *drafting("mtp"), "--threads", 1) as server:
        counts = assert_replies(server, clear)
    assert "NVFP4" in "".join(server.log)
    assert 1 + counts.accepted / counts.drafts > 0.95 * sum(gains) / len(gains)


def test_ngrams_copy_from_the_prompt_in_few_steps(tessera, smollm2):
    prompt = (Path(__file__).parents[3] / "bench/copy-task.txt").read_text()
    with Server(tessera, "serve", smollm2, *drafting("ngram", 8)) as server:
        text = server.complete(prompt, max_tokens=64).choices[0].text
        steps = server.metrics()["iteration_tokens_total_count"]
    assert text in prompt
    assert steps < 64 / 4


@pytest.mark.parametrize("weights", ["miniature", "miniature_gguf"])
def test_default_drafts_leave_a_lone_request_every_bit(tessera, request, cases, weights):
    """The second time round, each reply is there to be copied."""
    bodies = [{"prompt": case["prompt_ids"], "seed": i} for i, case in enumerate(cases[:8] * 2)]
    fields = {"temperature": 0.8, "max_tokens": 70, "logprobs": 2}
    replies = []
    for flags in (NO_DRAFTS, []):
        with Server(tessera, "serve", request.getfixturevalue(weights), *flags) as server:
            replies.append([server.post(TEXT, **body, **fields)["choices"] for body in bodies])
            metrics = server.metrics()
    assert replies[0] == replies[1]
    assert metrics["spec_decode_num_accepted_tokens_total"] > 0
    assert any("by mtp, or 32 by suffix" in line for line in server.log)


@pytest.mark.parametrize(
    ("flags", "fields", "is_shared"),
    [
        (drafting("suffix", 32), {}, True),
        (drafting("suffix", 32), {"cache_salt": "another"}, False),
        (drafting("suffix", 32), {"cache_salt": None}, False),
        (drafting("suffix", 32), {"reset": True}, False),
        ([*drafting("suffix", 32), "--no-enable-prefix-caching"], {}, False),
        (drafting("suffix", 32, suffix_decoding_max_cached_requests=0), {}, False),
    ],
    ids=["same-salt", "other-salt", "no-salt", "reset", "no-prefix-cache", "no-requests"],
)
def test_who_gets_drafts_from_an_earlier_reply(tessera, miniature, hello, flags, fields, is_shared):
    body = {"temperature": 5, "top_k": -1, "top_p": 1, "seed": 3, "max_tokens": 60}
    body |= {"ignore_eos": True, "cache_salt": "ours"}
    with Server(tessera, "serve", miniature, *EXACTLY, *flags) as server:
        with Acceptance(server) as first:
            reply = reply_ids(server, hello["prompt_ids"], **body)
        if fields.pop("reset", False):
            assert server.request("POST", "/reset_prefix_cache").status == 200
        with Acceptance(server) as second:
            assert reply_ids(server, hello["prompt_ids"], **body | fields) == reply
    assert first.accepted < 10
    assert second.accepted > 50 if is_shared else second.checked == first.checked


def test_what_a_grammar_forces_is_drafted(tessera, miniature, plain):
    sentence = "The clever fox ran to the river. The sleepy owl hid behind the barn."
    body = {"prompt": "Hello", "temperature": 0, "structured_outputs": {"choice": [sentence]}}
    body |= {"max_tokens": 80, "logprobs": 0}
    flags = [*EXACTLY, *drafting("suffix", 32)]
    with Server(tessera, "serve", miniature, *flags) as server, Acceptance(server) as counts:
        (choice,) = server.post(TEXT, **body)["choices"]
    assert choice["text"] == sentence
    assert choice["logprobs"] == plain.post(TEXT, **body)["choices"][0]["logprobs"]
    assert counts.accepted > counts.generated / 3


def test_default_drafts_share_the_disk_tier_with_none(tessera, miniature, cases, tmp_path):
    case = max(cases, key=lambda case: len(case["prompt_ids"]))
    for folder, order in enumerate([(NO_DRAFTS, []), ([], NO_DRAFTS)]):
        for restarted, flags in enumerate(order):
            disk = ["--prefix-cache-dir", tmp_path / str(folder)]
            with Server(tessera, "serve", miniature, *EXACTLY, *flags, *disk) as server:
                assert reply_ids(server, case["prompt_ids"]) == case["reply_ids"]
                server.wait_for(prefix_cache_disk_backlog=0)
                assert (server.metrics()["prefix_cache_disk_hits_total"] > 0) == restarted


@pytest.mark.parametrize("obstacle", ["no head", "a broken head", "a small cache"])
def test_by_default_the_head_never_stops_a_start(tessera, copy, hello, obstacle):
    old, new = {"no head": (b'"mtp.', b'"xyz.'), "a broken head": (b"mtp.norm", b"mtp.norx")}.get(
        obstacle, (b"", b"")
    )
    for path in copy.glob("model.safetensors*"):
        path.write_bytes(path.read_bytes().replace(old, new))
    flags = [*EXACTLY, "--max-model-len", 256]
    if obstacle == "a small cache":
        flags += ["--kv-cache-memory-bytes", "600K"]
    with Server(tessera, "serve", copy, *flags) as server:
        assert server.chat(HELLO).choices[0].message.content == answer_of(hello)
    log = "".join(server.log)
    assert "up to 32 drafts a step by suffix" in log
    assert ("the MTP head is left out, since" in log) == (obstacle != "no head")


@pytest.mark.parametrize("name", ["mtp.fc.weight", "mtp.norm.weight"])
def test_nor_does_a_head_that_is_not_finite(tessera, copy, hello, name):
    tensors = read_tensors(copy)
    tensors[name] = Stored("BF16", tensors[name].shape, b"\xff" * len(tensors[name].data))
    for path in copy.glob("model.safetensors*"):
        path.unlink()
    write_tensors(copy / "model.safetensors", tensors)
    with Server(tessera, "serve", copy, *EXACTLY) as server:
        assert server.chat(HELLO).choices[0].message.content == answer_of(hello)
    assert any("the MTP head is left out" in line and name in line for line in server.log)
    assert name in failure_line(run(tessera, "serve", copy, "--port", 0, *drafting("mtp")))


def test_prompt_logprobs_and_a_reader_that_leaves(plain, mtp, hello):
    connection = mtp.send("POST", TEXT, ENDLESS | {"stream": True})
    connection.getresponse().readline()
    body = {"prompt": hello["prompt_ids"], "echo": True, "logprobs": 0, "temperature": 0}
    ours, theirs = (server.post(TEXT, **body)["choices"][0]["logprobs"] for server in (mtp, plain))
    assert ours["token_logprobs"][1:] == pytest.approx(theirs["token_logprobs"][1:], abs=1e-3)
    connection.close()
    mtp.wait_for(num_requests_running=0, kv_cache_usage_perc=0)


def test_the_disk_tier_keeps_the_heads_kv(tessera, miniature, cases, tmp_path):
    case = max(cases, key=lambda case: len(case["prompt_ids"]))
    flags = [*EXACTLY, *drafting("mtp"), "--prefix-cache-dir", tmp_path]
    accepted = []
    for restarted in (False, True):
        with Server(tessera, "serve", miniature, *flags) as server:
            with Acceptance(server) as counts:
                assert reply_ids(server, case["prompt_ids"]) == case["reply_ids"]
            server.wait_for(prefix_cache_disk_backlog=0)
            assert (server.metrics()["prefix_cache_disk_hits_total"] > 0) == restarted
            accepted.append(counts.by_position)
    assert accepted[0] == accepted[1]


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 1, "seed": 1},
        {"temperature": 1, "seed": 2, "top_k": -1, "top_p": 1, "n": 3},
        {"frequency_penalty": 2, "presence_penalty": 1.5},
        {"frequency_penalty": -2, "max_tokens": 40},
        {"repetition_penalty": 1.6},
        {"stop": [" the ", "\n\n"]},
        {"bad_words": ["to the", "by the", "at the"]},
        {"min_tokens": 90},
        {"max_tokens": 6},
        {"max_tokens": 7, "logit_bias": {"13": 9}},
        {"thinking_token_budget": 2},
        {"ignore_eos": True, "frequency_penalty": -2}
        | {"repetition_detection": {"max_pattern_size": 4, "min_count": 5}},
    ],
    ids=lambda fields: "-".join(fields),
)
def test_each_rule_sees_the_drafts_before_it(plain, mtp, fields):
    body = {"messages": STORY, "temperature": 0, "max_tokens": 100, "logprobs": True} | fields
    with Acceptance(mtp) as counts:
        actual = mtp.post(CHAT, return_token_ids=True, **body)
    expected = plain.post(CHAT, return_token_ids=True, **body)
    for ours, theirs in zip(actual["choices"], expected["choices"], strict=True):
        scores = [[t["logprob"] for t in c.pop("logprobs")["content"]] for c in (ours, theirs)]
        assert ours == theirs
        assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert counts.accepted > 0


def test_streamed_tool_calls(plain, mtp, cases):
    for case in [case for case in cases if "<tool_call>" in case["reply"]][:4]:
        body = {"messages": case["messages"], "tools": case["tools"], "temperature": 0}
        body |= {"chat_template_kwargs": {"enable_thinking": case["enable_thinking"]}}
        deltas = []
        for server in (plain, mtp):
            chunks = server.post(CHAT, stream=True, **body)
            deltas.append([chunk["choices"][0]["delta"] for chunk in chunks])
            assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"
            for call in (call for delta in deltas[-1] for call in delta.get("tool_calls", ())):
                call.pop("id", None)
        assert deltas[0] == deltas[1]


def is_plausible(tokens, odds):
    """Pearson's test at a level of about 0.001, by Wilson and Hilferty's approximation."""
    counts = Counter(token if token in odds else None for token in tokens)
    odds = odds | {None: max(1 - sum(odds.values()), 5 / len(tokens))}
    statistic = sum((counts[t] - p * len(tokens)) ** 2 / (p * len(tokens)) for t, p in odds.items())
    spread = 2 / (9 * (len(odds) - 1))
    return (statistic / (len(odds) - 1)) ** (1 / 3) < 1 - spread + 3.09 * math.sqrt(spread)


def test_sampling_keeps_the_models_distribution(plain, mtp):
    """At the story's first real choice, which comes second in the reply, and so has a draft."""
    story = plain.post(
        CHAT, messages=STORY, temperature=0, logprobs=True, top_logprobs=20,
        return_token_ids=True, return_tokens_as_token_ids=True,
    )  # fmt: skip
    ids, rows = story["choices"][0]["token_ids"], story["choices"][0]["logprobs"]["content"]
    at = next(i for i in range(1, len(ids)) if rows[i]["logprob"] < -1 < rows[i - 1]["logprob"])
    odds = {int(t["token"].split(":")[1]): math.exp(t["logprob"]) for t in rows[at]["top_logprobs"]}
    odds = {token: p for token, p in odds.items() if p > 0.02}

    body = {"prompt": story["prompt_token_ids"] + ids[: at - 1], "max_tokens": 3, "n": 100}
    body |= {"temperature": 1, "top_k": -1, "top_p": 1, "return_token_ids": True}
    with Acceptance(mtp) as counts:
        choices = [c for i in range(10) for c in mtp.post(TEXT, seed=1000 * i, **body)["choices"]]
    tokens = [c["token_ids"][1] for c in choices if c["token_ids"][0] == ids[at - 1]]
    counts.assert_mixed()
    assert len(tokens) > 900
    assert is_plausible(tokens, odds)

    # The classic mistake accepts a draft with its probability, and else samples from all tokens.
    random, draft = Random(0), max(odds, key=odds.get)
    assert not is_plausible([draft if random.random() < odds[draft] else t for t in tokens], odds)


@pytest.mark.parametrize("command", [["serve", "--port", 0], ["plan"]], ids=["serve", "plan"])
def test_a_checkpoint_without_a_head(tessera, copy, command):
    for path in copy.glob("model.safetensors*"):
        path.write_bytes(path.read_bytes().replace(b'"mtp.', b'"xyz.'))
    line = failure_line(run(tessera, *command, copy, *drafting("mtp")))
    assert "has no MTP head (the tensor mtp.fc.weight" in line


def test_a_family_without_a_head_is_refused_before_its_weights_come(tessera, hub, miniature):
    hub.files["config.json"] = (miniature.parent / "tiny-llama/config.json").read_bytes()
    result = run(tessera, "serve", "owner/model", "--port", 0, *drafting("mtp"), env=hub.env)
    assert "has no MTP head" in failure_line(result)
    assert not any("safetensors" in path for path in hub.downloads())


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ("{}", None),
        ('{"method": "qwen3_5_mtp", "model": "SERVED", "revision": null}', None),
        ('{"model": "[ngram]", "num_speculative_tokens": 40}', "is lowered to 32"),
        ('{"method": "none"}', None),
        ('{"method": "suffix", "suffix_decoding_max_spec_factor": 1.5}', None),
        ('{"method": "mtp", "enforce_eager": true}', "enforce_eager is ignored"),
    ],
)
def test_what_changes_no_reply_still_starts(tessera, miniature, hello, config, warning):
    config = config.replace("SERVED", str(miniature))
    with Server(tessera, "serve", miniature, *EXACTLY, "--speculative-config", config) as server:
        assert server.chat(HELLO).choices[0].message.content == answer_of(hello)
        speculates = "spec_decode_num_drafts_total" in server.metrics()
    assert speculates == ("none" not in config)
    assert [warning in line for line in server.log if "warning" in line] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('{"method": 3}', "method is 3"),
        ('{"num_speculative_tokens": 0}', "num_speculative_tokens is 0"),
        ('{"method": "ngram", "prompt_lookup_min": 4, "prompt_lookup_max": 2}', "from 1 to 2"),
        ('{"draft_head": "tiny"}', "use small or full"),
        ('{"method": "eagle3", "model": "a/b"}', 'the method "eagle3" is not implemented'),
        ('{"method": "suffix", "suffix_decoding_min_token_prob": 2}', "min_token_prob is 2"),
        ('{"model": "owner/small"}', "another model (owner/small)"),
        ('{"method": "mtp", "model": "owner/head_mtp"}', "another model (owner/head_mtp)"),
        ('{"num_speculative_token": 2}', "num_speculative_token is not implemented"),
        ('{"rejection_sample_method": "synthetic"}', "rejection_sample_method is not"),
    ],
)
def test_a_bad_config(tessera, miniature, config, words):
    line = failure_line(run(tessera, "serve", miniature, "--port=0", "-sc", config))
    assert "--speculative-config" in line
    assert words in line
