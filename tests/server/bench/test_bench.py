"""tessera bench. No speed is checked, and tests/bench checks the figures against scripted times."""

import json
import os
import pty
import random
import re
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from itertools import islice, product
from pathlib import Path

import mock_engine
import pytest
from mock_engine import MockEngine, reply
from serving import PATIENCE, Server, failure_line, run
from tokenizers import Tokenizer

BRIEF = ["--input-len", 24, "--output-len", 6, "--concurrency", 1, "--repeats", 1]
TWO_SOCKETS = "pack:2 numa:2 core:1 pu:1"
STAGES = ["prefill", "decode"]


@pytest.fixture
def bench(tessera):
    """The engines of a brief run."""

    def measure(*arguments, status=0):
        result = run(tessera, "bench", *BRIEF, *arguments, "--json")
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout)["engines"]

    return measure


def has_note(engine, words):
    return any(words in note for note in engine["notes"])


# Tessera itself


class Geometry:
    """The weights of a Qwen3.5 MoE, with rows in panels of 16 or as they are."""

    def __init__(self, model, panel):
        c = json.loads((model / "config.json").read_text())["text_config"]

        def count(*widths):
            return sum(-(-rows // panel) * panel for rows in widths) * c["hidden_size"]

        self.experts, self.active = c["num_experts"], c["num_experts_per_tok"]
        self.layers = c["num_hidden_layers"]
        attentions = c["layer_types"].count("full_attention")
        deltas = self.layers - attentions
        query = c["num_attention_heads"] * c["head_dim"]
        key = c["num_key_value_heads"] * c["head_dim"]
        heads, key_size = c["linear_num_value_heads"], c["linear_key_head_dim"]
        value = heads * c["linear_value_head_dim"]
        qkv = 2 * c["linear_num_key_heads"] * key_size + value
        self.common = (
            attentions * count(2 * query, key, key, query)
            + deltas * count(qkv, value, heads, heads, value)
            + self.layers * count(self.experts + 1, 3 * c["shared_expert_intermediate_size"])
        )
        self.expert, self.head = count(3 * c["moe_intermediate_size"]), count(c["vocab_size"])
        self.kv, self.query = attentions * 2 * key, attentions * query
        self.state = deltas * key_size * value
        self.windows = deltas * (c["linear_conv_kernel_dim"] - 1) * qkv


def test_bytes_and_operations_are_those_of_the_config(bench, miniature):
    (engine,) = bench(miniature, "--threads", 1, "--input-len", "24,200", "--concurrency", "1,3")
    packed, plain = Geometry(miniature, 16), Geometry(miniature, 1)
    loads = [(each["concurrency"], each["input_len"]) for each in engine["results"]]
    assert loads == [(1, 24), (1, 200), (3, 24), (3, 200)]
    for (streams, length), result in zip(loads, engine["results"], strict=True):
        routing = result["decode"]["routing"]  # which tests/oracle checks
        together = routing["tokens"] / routing["steps"]  # so short a reply may end before the next
        assert together in range(1, streams + 1)
        distinct = routing["experts_per_step"] * streams / together
        weights = 2 * (packed.common + packed.head + packed.layers * distinct * packed.expert)
        own = 2 * 4 * (packed.state + packed.windows) + 2 * packed.kv * (length + 3)
        assert result["decode"]["bytes_per_token"] == pytest.approx(weights / streams + own)

        token = plain.common + plain.layers * plain.active * plain.expert + 3 * plain.state
        products = plain.head + sum(token + 2 * plain.query * (at + 1) for at in range(length))
        assert sum(result["prefill"]["operations_per_prompt"].values()) == 2 * products


def test_bytes_and_operations_with_a_tied_head_and_no_shared_expert(bench, granite):
    (engine,) = bench(granite, "--threads", 1)
    (result,) = engine["results"]
    c = json.loads((granite / "config.json").read_text())
    hidden, layers, vocabulary = c["hidden_size"], c["num_hidden_layers"], c["vocab_size"]
    kv = 2 * hidden * c["num_key_value_heads"] // c["num_attention_heads"]
    experts = c["num_experts_per_tok"] * 3 * c["intermediate_size"]
    token = layers * hidden * (2 * hidden + kv + c["num_local_experts"] + experts)
    weights = token + hidden * -(-vocabulary // 16) * 16
    assert result["decode"]["bytes_per_token"] == pytest.approx(2 * (weights + layers * kv * 27))
    products = hidden * vocabulary + sum(token + 2 * layers * hidden * (at + 1) for at in range(24))
    assert sum(result["prefill"]["operations_per_prompt"].values()) == 2 * products


def test_the_figures_follow_from_the_samples(bench, miniature_gguf):
    (engine,) = bench(miniature_gguf, "--repeats", 3)
    (result,) = engine["results"]
    prefill, decode, limits = result["prefill"], result["decode"], result["limits"]
    for stage in (prefill, decode):
        assert [stage["min"], stage["tokens_per_second"], stage["max"]] == sorted(stage["samples"])
    assert prefill["tokens_per_second"] * prefill["ttft_seconds"]["p50"] == pytest.approx(24)
    assert len(limits["read_by_streams"]) == 8
    speed = decode["tokens_per_second"] * decode["bytes_per_token"]
    assert decode["share_of_limit"] == pytest.approx(speed / max(limits["read_by_streams"]))
    if engine["kernels"] != "reference":
        assert 0 < prefill["share_of_limit"] < float("inf")
    assert engine["weight_bytes"] < engine["peak_memory_bytes"] < 1 << 30
    assert (result["cached_tokens"], engine["failure"]) == (0, None)


def test_too_few_slots_give_no_decode_rate(bench, miniature):
    (engine,) = bench(miniature, "--concurrency", 2, "--max-num-seqs", 1)
    assert engine["results"][0]["decode"]["tokens_per_second"] is None
    assert has_note(engine, "did not all decode together")


def test_speculation_has_no_share_of_the_bandwidth(bench, miniature):
    (engine,) = bench(miniature, "-sc", '{"method": "mtp"}', "--output-len", 16)
    assert engine["results"][0]["decode"]["tokens_per_second"] > 0
    assert engine["results"][0]["decode"]["share_of_limit"] is None


def test_a_sweep_with_profiles(bench, miniature):
    flags = ["--topology", TWO_SOCKETS, "--placement", "slice", "--sweep", "--profile"]
    engines = bench(miniature, *flags, "--no-rehearse")
    shapes = [[each[key] for key in ("placement", "sockets", "replicas")] for each in engines]
    assert dict(zip((each["name"] for each in engines), shapes, strict=True)) == {
        "tessera": ["slice", 2, 1],
        "expert": ["expert", 2, 1],
        "layer": ["layer", 2, 1],
        "replica": ["replica", 2, 2],
        "1 socket": ["slice", 1, 1],
    }
    for engine, stage in product(engines, STAGES):
        assert has_note(engine, "--topology")
        figures, nodes = engine["results"][0][stage], 2 * engine["sockets"]
        rate, profile = figures["tokens_per_second"], figures["profile"]
        assert figures["per_socket"] == pytest.approx(rate / engine["sockets"])
        assert figures["per_node"] == pytest.approx(rate / nodes)
        if engine is not engines[0]:
            first = engines[0]["results"][0][stage]["tokens_per_second"]
            assert figures["lead_of_first"] == pytest.approx(first / rate)
        assert (profile["steps"], profile["tokens"]) == ((1, 24) if stage == "prefill" else (5, 5))
        assert {"attention", "delta rule", "head"} <= profile["phases"].keys()
        assert ("pipeline" in profile["phases"]) == (engine["placement"] == "layer")
        busy = [node for node in profile["nodes"] if node["phases"]]
        assert (len(profile["nodes"]), len(busy)) == (nodes, nodes // engine["replicas"])


def test_a_sweep_of_one_node_says_so(bench, miniature):
    flags = ["--sweep", "--topology", "pack:1 numa:1 core:1 pu:1", "--no-rehearse"]
    (engine,) = bench(miniature, *flags)
    assert has_note(engine, "--sweep adds none")


def test_the_table_shows_the_bandwidth_that_each_share_is_of(tessera, miniature):
    text = run(tessera, "bench", miniature, *BRIEF, "--concurrency", "1,2").stdout
    rows = re.findall(r"([\d.]+) +([\d.]+) +([\d.]+)%$", text.split("\nDecode\n")[1], re.MULTILINE)
    assert len(rows) == 2
    for used, limit, percent in rows:
        assert float(percent) == pytest.approx(100 * float(used) / float(limit), rel=0.02, abs=0.2)


def test_a_terminal_shows_progress_and_tables(tessera, miniature):
    ours, theirs = pty.openpty()
    command = [str(word) for word in (tessera, "bench", miniature, *BRIEF, "--profile")]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, text=True, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert b"\r\x1b[Ktessera, 1 x 24 tokens, 1/1: 0 read, 0% written" in shown
    assert b"\r\x1b[Ktessera: tessera, 1 x 24 tokens: repeat 1 of 1" in shown
    assert len(re.findall(r"^  1 x 24  tessera +\d", result.stdout, re.MULTILINE)) == 2
    assert re.search(r"^  delta rule +\d", result.stdout, re.MULTILINE)


# Routing

LARGE_ROUTER = json.dumps({"num_experts": 48, "num_experts_per_tok": 6})


def dummy(model, imbalance):
    flags = ["--load-format", "dummy", "--hf-overrides", LARGE_ROUTER]
    return [model, *flags, "--expert-imbalance", imbalance, "--seed", 1]


@pytest.mark.parametrize("imbalance", [1, 2.8, 8])
def test_dummy_weights_route_as_unevenly_as_is_asked(bench, miniature, imbalance):
    """The mean expert gets 2,048 tokens, so chance gives the busiest of 48 up to 7% more."""
    load = ["--input-len", 256, "--output-len", 1, "--concurrency", 64]
    (engine,) = bench(*dummy(miniature, imbalance), *load)
    routing = engine["results"][0]["prefill"]["routing"]
    assert routing["tokens"] == 64 * 256
    layers = routing["imbalance_by_layer"]
    assert layers == pytest.approx([imbalance] * Geometry(miniature, 1).layers, rel=0.08)
    assert routing["imbalance"] == pytest.approx(statistics.mean(layers))
    assert "routing" not in engine["results"][0]["decode"]


def test_a_batch_reads_fewer_experts_if_they_are_chosen_unevenly(bench, miniature):
    load = ["--input-len", 4, "--output-len", 200, "--concurrency", "1,8"]
    (even,), (uneven,) = (bench(*dummy(miniature, ratio), *load) for ratio in (1, 8))
    for engine in even, uneven:
        assert engine["results"][0]["decode"]["routing"]["experts_per_step"] == 6
    many, few = (engine["results"][1]["decode"] for engine in (even, uneven))
    assert many["routing"]["tokens"] == 8 * many["routing"]["steps"]
    experts = [each["routing"]["experts_per_step"] for each in (many, few)]
    assert experts[0] == pytest.approx(48 * (1 - (1 - 6 / 48) ** 8), rel=0.03)
    assert experts[1] < 0.7 * experts[0]
    sizes = Geometry(miniature, 16)
    saved = 2 * sizes.layers * sizes.expert * (experts[0] - experts[1]) / 8
    assert many["bytes_per_token"] - few["bytes_per_token"] == pytest.approx(saved)


@pytest.mark.parametrize("length", [5, 300])
def test_dummy_routing_is_the_same_under_every_placement(bench, miniature, length):
    flags = ["--topology", TWO_SOCKETS, "--sweep", "--input-len", length, "--repeats", 2]
    engines = bench(*dummy(miniature, 2.8), *flags, "--no-rehearse")
    engines += bench(*dummy(miniature, 2.8), *flags[3:], "--threads", 1)
    first, *others = (engine["results"][0]["prefill"]["routing"] for engine in engines)
    assert (first["steps"], first["tokens"]) == (2, 2 * length)
    assert others == [first] * 5


def test_dummy_routing_lets_drafts_change_nothing(tessera, miniature):
    command = ["generate", *dummy(miniature, 2.8), "--prompt=x", "--max-tokens=24"]
    command += ["--temperature=0", "--dtype=float32", "--ignore-eos"]
    plain, drafted = (run(tessera, *command, *more) for more in ([], ["-sc", '{"method":"mtp"}']))
    assert (drafted.returncode, drafted.stdout) == (0, plain.stdout)


def test_the_tables_show_the_routing(tessera, bench, miniature, tmp_path):
    page, flags = tmp_path / "report.html", [miniature, "--seed", 1, "--threads", 1]
    text = run(tessera, "bench", *BRIEF, *flags, "--html", page).stdout
    routing = bench(*flags)[0]["results"][0]["prefill"]["routing"]
    assert re.search(rf"1 x 24 +tessera +prefill +24 +{routing['imbalance']:.2f} ", text)
    for layer, imbalance in enumerate(routing["imbalance_by_layer"]):
        assert re.search(rf"^ +{layer} +{imbalance:.2f} ", text, re.MULTILINE)
        assert f"<tr><td>{layer}</td><td>{imbalance:.2f}</td>" in page.read_text()


def test_a_dense_model_has_no_routing(tessera, miniature):
    command = ["bench", miniature.with_name("tiny-llama"), *BRIEF, "--load-format", "dummy"]
    text = run(tessera, *command).stdout
    assert "Decode" in text
    assert "mbalance" not in text
    assert "a model with experts" in failure_line(run(tessera, *command, "--expert-imbalance", 2))


# Prompts from a text


def write_prose(path, lines):
    choose = random.Random(0).choices
    words = ["the", "river", "naïve", "runs", "東京", "under", "a", "stone", "bridge", "of", "old"]
    text = "".join(" ".join(choose(words, k=12)) + ".\n" for _ in range(lines))
    path.write_bytes(text.encode())
    return text


def prompts_of(mock):
    return sorted(request["prompt"] for request in mock.requests)


def test_every_engine_gets_the_same_pieces_of_a_text(
    tessera, bench, miniature, miniature_gguf, peer, tmp_path
):
    path, record = tmp_path / "text", tmp_path / "prompts"
    tokenizer = Tokenizer.from_file(str(miniature / "tokenizer.json"))
    ids = tokenizer.encode(write_prose(path, 300), add_special_tokens=False).ids
    flags = ["--dataset-path", path, "--input-len", "40,60", "--concurrency", "1,3", "--repeats", 2]
    peer += f" --record /dev/null --prompts {record}"
    with MockEngine() as mock, MockEngine() as alone, MockEngine() as later:
        engines = bench(miniature_gguf, *flags, "--seed", 7, "--url", mock.url, "--peer", peer)
        with Server(tessera, "serve", miniature, "--max-model-len", 128) as server:
            served, _ = bench(*flags, "--seed", 7, "--url", server.url, "--url", alone.url)
        bench(miniature, *flags, "--seed", 8, "--url", later.url)
    prompts = prompts_of(mock)
    assert sorted(map(len, prompts)) == [32] * 4 + [40] * 8 + [60] * 8
    assert all(f" {str(prompt)[1:-1]}," in f" {str(ids)[1:-1]}," for prompt in prompts)
    assert len({tuple(prompt[:16]) for prompt in prompts}) == len(prompts)
    assert sorted(map(json.loads, record.read_text().splitlines())) == prompts
    assert prompts_of(alone) == prompts != prompts_of(later)
    assert not any(has_note(engine, "overlap") for engine in [*engines, served])


@pytest.fixture
def cut_from(bench, tmp_path):
    """The prompts that a server gets from a file. Its tokens are bytes."""

    def cut(contents, *flags):
        (tmp_path / "text").write_bytes(contents)
        with MockEngine(partial(reply, gap=0)) as mock:
            flags = [*flags, "--dataset-path", tmp_path / "text", "--url", mock.url, "--seed", 1]
            (engine,) = bench(*flags)
        return [bytes(prompt) for prompt in prompts_of(mock)], engine

    return cut


def test_a_text_may_be_saved_in_any_usual_way(cut_from, tmp_path):
    text = write_prose(tmp_path / "text", 4)
    forms = [text, f"\ufeff{text}", text.replace("\n", "\r\n"), text.replace("\n", "\r")]
    first, *others = (cut_from(form.encode(), "--input-len", 200)[0] for form in forms)
    assert others == [first] * 3
    assert all(prompt in text.encode() for prompt in first)


def test_a_text_that_repeats_itself_gives_no_prompt_twice(cut_from):
    flags = ["--concurrency", 4, "--repeats", 5, "--input-len", 100]
    prompts, engine = cut_from(b"All work and no play makes a dull day. " * 500, *flags)
    assert len({prompt[:16] for prompt in prompts}) == len(prompts) == 24
    assert has_note(engine, "overlap")


@pytest.mark.parametrize("separator", [" ", "é"])
def test_a_long_text_is_tokenized_in_pieces_and_only_in_part(cut_from, separator):
    text = separator.join(map(str, range(3_000_000))).encode()
    assert len(text) > 16 << 20
    prompts, _ = cut_from(text, "--input-len", 100_000, "--repeats", 2)
    assert all(prompt in text[:500_000] for prompt in prompts)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "the 0 tokens of"),
        (b"too short", "give a longer text"),
        (b"a" * 1000, "give 1 different prompts of 24 tokens, and these loads need 2"),
        ("one\r\ntwo\r\nnaïve".encode("latin-1"), "line 3 of"),
        ("text".encode("utf-16"), "save the file as plain UTF-8"),
        ("text".encode("utf-16-le"), "save the file as plain UTF-8"),
    ],
    ids=["empty", "short", "repetitive", "latin-1", "utf-16", "utf-16 with no BOM"],
)
def test_a_text_that_will_not_do(tessera, tmp_path, contents, words):
    (tmp_path / "text").write_bytes(contents)
    with MockEngine() as mock:
        flags = ["--url", mock.url, "--dataset-path", tmp_path / "text"]
        assert words in failure_line(run(tessera, "bench", *BRIEF, *flags))
    assert mock.requests == []


@pytest.mark.parametrize("tokens", [None, [-1], ["a"], [2**31]])
def test_a_server_that_cannot_tokenize(tessera, tokens):
    with MockEngine() as mock:
        mock.tokenize = lambda _: tokens
        flags = ["--url", mock.url, "--dataset-path", __file__]
        assert "give a MODEL" in failure_line(run(tessera, "bench", *BRIEF, *flags))


# Servers


def test_every_engine_gets_the_same_random_requests(bench):
    flags = ["--input-len", 40, "--concurrency", "1,4", "--repeats", 2, "--vocab-size", 500]

    def sent(mock):
        return sorted((request["prompt"], request["seed"]) for request in mock.requests)

    with MockEngine() as one, MockEngine() as two, MockEngine() as same, MockEngine() as later:
        bench(*flags, "--url", one.url, "--url", f"{two.url}/v1/", "--seed", 7)
        bench(*flags, "--url", same.url, "--seed", 7)
        bench(*flags, "--url", later.url)
    assert sent(one) == sent(two) == sent(same) != sent(later)
    sizes = [(len(request["prompt"]), request["max_tokens"]) for request in one.requests]
    assert sizes == [(32, 4)] + [(40, 6)] * 2 + [(32, 4)] * 4 + [(40, 6)] * 8
    assert len({tuple(prompt[:4]) for prompt, _ in sent(one)}) == len(sizes)
    assert len({seed for _, seed in sent(one)}) == len(sizes)
    assert 400 < max(max(prompt) for prompt, _ in sent(one)) < 450
    assert len({each["cache_salt"] for each in one.requests + same.requests}) == 2 * len(sizes)
    wanted = {"model": "mock", "ignore_eos": True, "temperature": 1, "cache_prompt": False}
    assert all(wanted.items() <= request.items() for request in one.requests)


def test_tokens_are_counted_and_not_chunks(bench):
    with MockEngine(partial(reply, step=3, gap=0.2)) as mock:
        (engine,) = bench("--url", mock.url)
    decode = engine["results"][0]["decode"]
    assert decode["tokens_per_second"] * decode["inter_token_seconds"]["p50"] == pytest.approx(3)
    assert engine["notes"] == []


def test_a_reply_that_was_held_back_has_no_decode_rate(bench):
    with MockEngine() as mock:
        mock.buffers = True
        (engine,) = bench("--url", mock.url, "--repeats", 3)
    (note,) = engine["notes"]
    assert "came all at once" in note
    assert len(engine["results"][0]["decode"]["samples"]) < 3  # being preempted splits a burst


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (partial(reply, cached=16), "took tokens from a prefix cache"),
        (partial(reply, cached=None), "does not report cached tokens"),
        (lambda request: reply(request | {"max_tokens": 3}), "shorter than --output-len"),
        (lambda request: reply(request | {"prompt": [1]}), "counts 1 tokens in a prompt of 24"),
    ],
)
def test_what_could_flatter_a_server_is_noted(bench, script, words):
    with MockEngine(script) as mock:
        (engine,) = bench("--url", mock.url)
    assert has_note(engine, words)
    result, is_cached = engine["results"][0], "prefix cache" in words
    assert result["cached_tokens"] == 16 * is_cached
    assert (result["prefill"]["ttft_seconds"]["p50"] is None) == is_cached


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (lambda _: [{"error": {"message": "out of\x1b memory"}}], "out of"),
        (lambda _: ['error: {"message": "context full"}'], "context full"),
        (lambda _: ["data: {"], "broke off"),
        (lambda _: ["<html>"], "no tokens"),
        (lambda request: islice(reply(request), 2), "no finish_reason"),
        (lambda request: reply(request | {"max_tokens": 999}), "past max_tokens"),
    ],
)
def test_a_server_that_fails_loses_no_others_figures(bench, script, words):
    with MockEngine(script) as bad, MockEngine() as good:
        failed, sound = bench("--url", bad.url, "--url", good.url, status=1)
    assert words in failed["failure"]
    assert "\x1b" not in failed["failure"]
    assert (failed["results"][0]["repeats"], sound["results"][0]["repeats"]) == (0, 1)


def test_tesseras_own_server(tessera, bench, miniature):
    with Server(tessera, "serve", miniature, "--api-key", "secret") as server:
        flags = ["--url", server.url, "--api-key", "secret", "--seed", 1, "--input-len", 300]
        for _ in range(2):  # the second time, its cache holds the prompts
            own, served = bench(miniature, *flags)
            assert served["results"][0]["cached_tokens"] == 0
            assert all("came all at once" in note for note in served["notes"])  # it is that fast
        ours, theirs = (each["results"][0]["prefill"] for each in (own, served))
        ratio = ours["tokens_per_second"] / theirs["tokens_per_second"]
        assert theirs["lead_of_first"] == pytest.approx(ratio)
        assert "secret" not in json.dumps(served)

        assert "--api-key" in failure_line(run(tessera, "bench", "--url", server.url))
        assert "--vocab-size" in bench(*flags, status=1)[0]["failure"]
        misnamed = bench(*flags, "--vocab-size", 500, "--served-model-name", "other", status=1)
        assert "--served-model-name" in misnamed[0]["failure"]


class Stalling:
    """A script that never answers a prompt of 100 tokens."""

    def __init__(self):
        self.has_stalled = threading.Event()

    def __call__(self, request):
        while len(request["prompt"]) == 100:
            self.has_stalled.set()
            threading.Event().wait(0.05)
            yield ": heartbeat"
        yield from reply(request)


def test_a_time_limit_stops_a_repeat(bench):
    with MockEngine(Stalling()) as mock:
        (engine,) = bench("--url", mock.url, "--input-len", 100, "--time-limit", 0.3)
    assert engine["results"][0]["repeats"] == 0
    assert engine["notes"] == ["1 x 100 tokens: 0 of 1 repeats ran, because of --time-limit."]


def test_a_load_that_cannot_fit_is_not_begun(bench):
    def slow(request):
        threading.Event().wait(0.02)
        return reply(request)

    with MockEngine(slow) as mock:  # at this rate the long prompt takes more than five hours
        (engine,) = bench("--url", mock.url, "--input-len", "1,1M", "--time-limit", 10_000)
    assert [result["repeats"] for result in engine["results"]] == [1, 0]
    assert [len(request["prompt"]) for request in mock.requests] == [1, 1]


def test_the_summary_counts_the_repeats_that_ran(tessera):
    def tiring(request):  # after the warm-up, three repeats of one load and one of the next
        return reply(request) if len(mock.requests) <= 5 else []

    with MockEngine(tiring) as mock:
        flags = [*BRIEF, "--input-len", "24,48", "--repeats", 3, "--url", mock.url]
        assert "medians of 1 to 3," in run(tessera, "bench", *flags).stdout


def test_ctrl_c_still_gives_a_report(tessera):
    script = Stalling()
    with MockEngine(script) as mock:
        flags = [*BRIEF, "--input-len", "24,100", "--url", mock.url, "--json"]
        process = subprocess.Popen([tessera, "bench", *map(str, flags)], stdout=subprocess.PIPE)
        assert script.has_stalled.wait(PATIENCE)
        process.send_signal(signal.SIGINT)
        (engine,) = json.loads(process.communicate(timeout=PATIENCE)[0])["engines"]
    assert process.returncode == 130
    assert [result["repeats"] for result in engine["results"]] == [1, 0]
    assert has_note(engine, "0 of 1 repeats ran, because of a signal")


# Peers


@pytest.fixture
def peer(tmp_path):
    path = tmp_path / "a peer"
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, mock_engine.__file__])} "$@"\n')
    path.chmod(0o755)
    return shlex.quote(str(path))


def test_a_peer_is_started_for_each_concurrency_and_stopped(bench, miniature_gguf, peer, tmp_path):
    record = tmp_path / "starts"
    flags = ["--peer", peer + " --port=none", "--peer", f"{peer} --record {record} --alias 'a b'"]
    own, broken, sound = bench(miniature_gguf, *flags, "--concurrency", "1,3", status=1)
    assert re.search("status 2 before it served.*invalid int value", broken["failure"])
    assert sound["results"][0]["decode"]["lead_of_first"] > 0
    assert sound["peak_memory_bytes"] > 1 << 20
    starts = [json.loads(line) for line in record.read_text().splitlines()]
    for start, slots in zip(starts, (1, 3), strict=True):
        given = dict(zip(start["arguments"][::2], start["arguments"][1::2], strict=True))
        assert (given["-m"], given["--host"]) == (str(miniature_gguf), "127.0.0.1")
        assert (int(given["-np"]), int(given["-t"])) == (slots, own["threads"])
        assert int(given["-c"]) > slots * (24 + 6)
        assert start["arguments"][-2:] == ["--alias", "a b"]
        assert not Path(f"/proc/{start['pid']}").exists()


# The page, and mistakes


def test_the_page(tessera, miniature, browser, tmp_path, build_dir):
    hostile = '</td><script>window.hit = 1</script><img src=x onerror="window.hit = 1">&amp;'
    page = tmp_path / "report.html"
    with MockEngine(model=hostile) as mock:
        url = mock.url.replace("//", "//user:secret@")
        flags = [*BRIEF, "--repeats", 2, "--url", url, "--profile", "--html", page, "--json"]
        engines = json.loads(run(tessera, "bench", miniature, *flags).stdout)["engines"]
    assert "secret" not in page.read_text()
    browser.get(page.as_uri())
    find = partial(browser.find_elements, "css selector")
    assert find("script, img, link, [src], [href]") == []
    assert f"model {hostile}" in find("section")[1].text
    for stage in STAGES:
        rates = [engine["results"][0][stage]["tokens_per_second"] for engine in engines]
        bars = find(f'svg[aria-label="{stage.title()}"] rect')
        widths = [float(bar.get_dom_attribute("width")) for bar in bars]
        scale = max(widths) / max(rates)
        assert widths == pytest.approx([rate * scale for rate in rates], abs=0.2)
    find("summary")[2].click()
    assert "delta rule" in find("details[open] svg")[0].text
    assert browser.get_log("browser") == []
    (build_dir / "screenshots").mkdir(exist_ok=True)
    browser.save_screenshot(build_dir / "screenshots/bench.png")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--input-len", "1M"], "--input-len and --output-len set"),
        (["--max-model-len", 64], "need a context of 2176 tokens"),
        (["--vocab-size", "1M"], "--vocab-size is more"),
        (["--dataset-path", "/nowhere/text"], "cannot read /nowhere"),
        (["--dataset-path", "/"], "Is a directory"),
        (["--dataset-path", __file__, "--vocab-size", 9], "is for random prompts"),
        (["--expert-imbalance", 2], "add --load-format dummy"),
        (["--expert-imbalance", 500, "--load-format", "dummy"], "give 1 to"),
        (["--html", "/nowhere/report.html"], "cannot write /nowhere"),
        (["--peer", "/nowhere/llama-server"], "names no program"),
        (["--peer", "'/bin/true"], "close its quotes"),
        (["--peer", "$(echo /bin/true)"], "cannot be split"),
        (["--peer", "/bin/true"], "needs a GGUF file"),
        (["--url", "127.0.0.1:8000"], "give one like http://"),
    ],
)
def test_mistakes_show_before_anything_is_measured(tessera, miniature, flags, words):
    result = run(tessera, "bench", miniature, *flags)
    assert words in failure_line(result)
    assert "repeat" not in result.stderr


def test_mistakes_without_a_model(tessera, tmp_path):
    assert "nothing to measure" in failure_line(run(tessera, "bench"))
    page = tmp_path / "earlier.html"
    page.write_text("kept")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flags = ["bench", "--url", f"http://127.0.0.1:{deaf.getsockname()[1]}", "--html", page]
        assert "server is running" in failure_line(run(tessera, *flags))
        assert "need a MODEL" in failure_line(run(tessera, *flags, "--sweep"))
    assert page.read_text() == "kept"
