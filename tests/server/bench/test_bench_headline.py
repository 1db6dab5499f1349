"""The headline of tessera bench. tests/bench checks its search against curves of latency."""

import json
import re
import signal
import subprocess
import time

import pytest
from mock_engine import MockEngine, reply
from serving import PATIENCE, failure_line, run
from test_bench import has_note, peer  # noqa: F401

BRIEF = ["--input-len", 8, "--repeats", 1]
ALWAYS, NEVER = "--goodput=tpot:1e9", "--goodput=tpot:0.001"


def engines(tessera, *arguments):
    result = run(tessera, "bench", *BRIEF, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["engines"]


def streams_of(results):
    return [result["concurrency"] for result in results]


def outcome(engine):
    (headline,) = engine["headlines"]
    return headline["concurrency"], headline["limited_by"]


class Cliff:
    """A chunk takes 10 ms or more. It has 1,000 tokens up to `most` streams, and then only one.

    A stream stays slow when others end, since the client may hear of their end only later.
    """

    FLAGS = ("--output-len", 30_000, "--goodput", "tpot:2")

    def __init__(self, most):
        self.most, self.running, self.slow = most, set(), set()

    def __call__(self, request):
        self.running.add(request["seed"])
        if len(self.running) > self.most:
            self.slow |= self.running
        count, chunks = 0, min(30, request["max_tokens"])
        for left in reversed(range(chunks)):
            time.sleep(0.01)
            count += 1 if request["seed"] in self.slow else request["max_tokens"] // chunks
            if left == 0:
                self.running.remove(request["seed"])
                self.slow.discard(request["seed"])
            choice = {"text": "a", "finish_reason": None if left else "length"}
            yield {"choices": [choice], "usage": {"completion_tokens": count}}
        yield "data: [DONE]"


def test_the_search_finds_the_most_streams_of_a_server(tessera):
    with MockEngine(Cliff(2)) as mock:
        (engine,) = engines(tessera, "--url", mock.url, *Cliff.FLAGS, "--url-sockets", 2)
    assert outcome(engine) == (2, "latency")
    assert streams_of(engine["results"]) == [1, 8, 32]
    assert streams_of(engine["search"]) == [2, 3]
    (headline,), rate = engine["headlines"], engine["search"][0]["decode"]["tokens_per_second"]
    assert headline["tokens_per_second"] == rate
    assert headline["per_socket"] == pytest.approx(rate / 2)
    assert headline["tpot_seconds"] == pytest.approx(2 / rate)


def test_the_reports_open_with_it_and_say_if_one_stream_is_too_slow(tessera, tmp_path):
    page = tmp_path / "report.html"
    with MockEngine() as mock:
        flags = [*BRIEF, "--output-len", 6, NEVER, "--url", mock.url, "--html", page]
        text = run(tessera, "bench", *flags).stdout
    for first in text.split("\n\n")[1], page.read_text().split("<section>")[1]:
        assert "Throughput per socket within 0.001 ms a token" in first
        assert "even one stream misses the bound" in first
        assert "give --url-sockets" in first
    assert "\nSearch\n" not in text


def test_loads_that_are_asked_for_are_the_only_ones(tessera, miniature):
    flags = [miniature, "--output-len", 4, "--input-len", "8,16", "--concurrency", 1, ALWAYS]
    (engine,) = engines(tessera, *flags)
    assert engine["search"] == []
    for headline, result in zip(engine["headlines"], engine["results"], strict=True):
        assert (headline["input_len"], headline["limited_by"]) == (result["input_len"], "loads")
        assert headline["per_socket"] == result["decode"]["per_socket"]
    text = run(tessera, "bench", *BRIEF, *flags).stdout
    assert re.search(r"tessera +16 +[\d.]+ +[\d.]+ +1 +[\d.]+ +the loads of --concurrency", text)
    (engine,) = engines(tessera, miniature, "--output-len", 2, "--num-prompts", 2)
    assert engine["headlines"] == engine["search"] == []


def test_tessera_is_loaded_again_for_more_streams_until_ctrl_c(tessera, miniature):
    flags = [miniature, *BRIEF, "--output-len", 100, "--threads", 1, ALWAYS, "--json"]
    command, pipe = [tessera, "bench", *map(str, flags)], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        assert any(re.search(r"\d{3} x 8 tokens: repeat.*decode", line) for line in process.stderr)
        process.send_signal(signal.SIGINT)
        (engine,) = json.loads(process.communicate(timeout=PATIENCE)[0])["engines"]
    streams, limit = outcome(engine)
    assert (streams > 32, limit) == (True, "unfinished")
    assert has_note(engine, "The search ended before")


def test_max_num_seqs_caps_a_peer(tessera, miniature_gguf, peer, tmp_path):  # noqa: F811
    record = tmp_path / "starts"
    flags = ["--output-len", 20, "--max-num-seqs", 33, "--peer", f"{peer} --record {record}"]
    own, other = engines(tessera, miniature_gguf, *flags, ALWAYS)
    assert outcome(other) == (33, "cap")
    (headline,) = other["headlines"]
    assert headline["per_socket"] == pytest.approx(headline["tokens_per_second"] / own["sockets"])
    starts = [json.loads(line)["arguments"] for line in record.read_text().splitlines()]
    assert [words[words.index("-np") + 1] for words in starts] == ["1", "8", "32", "33"]


def beyond_the_default_loads(script):
    """Each of those has a warm-up and one repeat."""
    seen = iter(range(2 * (1 + 8 + 32)))
    return lambda request: (script if next(seen, None) is None else reply)(request)


def test_a_server_that_refuses_a_load_of_the_search_has_not_failed(tessera, tmp_path):
    (tmp_path / "text").write_text(" ".join(map(str, range(200))))
    with MockEngine(beyond_the_default_loads(lambda _: [{"error": {"message": "full"}}])) as mock:
        flags = ["--output-len", 20, "--url", mock.url, "--dataset-path", tmp_path / "text"]
        (engine,) = engines(tessera, *flags, ALWAYS)
    assert (outcome(engine), engine["failure"]) == ((32, "capacity"), None)
    assert has_note(engine, "33 x 8 tokens cannot run")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--goodput tpot:50 --request-rate 1", "leave it out, or --request-rate"),
        ("--goodput tpot:50 --output-len 1", "raise --output-len"),
        ("--url-sockets 2", "add --url"),
    ],
)
def test_mistakes(tessera, miniature, flags, words):
    assert words in failure_line(run(tessera, "bench", miniature, *flags.split()))
