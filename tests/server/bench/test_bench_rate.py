"""tessera bench with an arrival rate. tests/bench checks the distribution and the figures."""

import json
import threading
import time

import pytest
from mock_engine import MockEngine, reply
from serving import PATIENCE, failure_line, run

BRIEF = ["--input-len", 8, "--output-len", 3, "--repeats", 1]


def results(tessera, *arguments):
    result = run(tessera, "bench", *BRIEF, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["engines"][0]["results"]


def test_the_local_engine_takes_each_rate(tessera, miniature):
    slow, burst = results(tessera, miniature, "--request-rate", "inf,20", "--num-prompts", 5)
    assert (slow["request_rate"], burst["request_rate"], slow["num_prompts"]) == (20, None, 5)
    assert 0 < slow["request_throughput"] < 20
    for times in slow["prefill"]["ttft_seconds"], slow["decode"]["inter_token_seconds"]:
        assert 0 <= times["p50"] <= times["p90"] <= times["p99"] <= times["max"]
    assert slow["decode"]["tokens_per_second"] == pytest.approx(3 * slow["request_throughput"])


def test_requests_leave_on_time_whether_or_not_others_have_ended(tessera):
    """No reply starts until the last request has come, so the first waits for all of them."""
    times, all_came = [], threading.Barrier(4, timeout=PATIENCE)

    def script(request):
        times.append(time.monotonic())
        all_came.wait()
        return reply(request, gap=0.001)

    with MockEngine(script) as mock:
        flags = ["--request-rate", 10, "--burstiness", "inf", "--num-prompts", 4]
        (result,) = results(tessera, "--url", mock.url, *flags)
    warmed, measured = max(times[:4]), times[4:]
    assert all(came - warmed > 0.1 * count for count, came in enumerate(measured, 1))
    waits = result["prefill"]["ttft_seconds"]
    assert 0.3 <= waits["max"] <= 4 / result["request_throughput"] - 0.1  # from when it was due


def test_the_tables_name_the_rate(tessera, miniature):
    text = run(tessera, "bench", miniature, *BRIEF, "--request-rate", 50, "--num-prompts", 2).stdout
    for heading in "of the time to the first token", "of every gap between tokens", "served/s":
        assert "2 x 8 at 50/s" in text.partition(heading)[2].partition("\n\n")[0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--burstiness 2", "add --request-rate"),
        ("--request-rate 1 --concurrency 4", "does not go with --request-rate"),
        ("--num-prompts 10000 --input-len 1M", "lower --num-prompts"),
    ],
)
def test_mistakes(tessera, miniature, flags, words):
    assert words in failure_line(run(tessera, "bench", miniature, *flags.split()))
