"""From the log and /metrics alone, an operator can tell why a request was slow or refused."""

import os
import resource
import socket
import time
from collections import Counter
from contextlib import closing

import pytest
from caching import CHAT, EXACTLY, NO_DRAFTS, TEXT, random_ids
from media.pictures import asking, halves
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.parser import text_string_to_metric_families
from serving import ENDLESS, HELLO, Server, finish_reading, run

SHORT = {"prompt": "Once", "max_tokens": 2, "ignore_eos": True}
PAGE_BYTES = 64 * 2048  # of the miniature's KV cache, in float32


def serve(tessera, miniature, *flags):
    """Without drafts, so that a reply takes as many steps as it has tokens."""
    return Server(tessera, "serve", miniature, *EXACTLY, *NO_DRAFTS, "--log-format", "json", *flags)


def begin(server, name, body):
    return closing(server.send("POST", TEXT, body, {"X-Request-Id": name}))


def waits(line):
    return {name[5:]: seconds for name, seconds in line.items() if name.startswith("wait_")}


def assert_blames(server, name, cause):
    found = waits(server.line_of(name))
    assert max(found, key=found.get) == cause
    assert server.metrics()[f"request_wait_seconds_total:{cause}"] >= found[cause] - 0.001


def samples(server):
    text = server.request("GET", "/metrics").body.decode()
    return [each for family in text_string_to_metric_families(text) for each in family.samples]


def test_no_slot_a_full_queue_and_a_client_that_left(tessera, miniature):
    with serve(tessera, miniature, "--max-num-seqs", 1, "--max-num-queued-reqs", 2) as server:
        with begin(server, "hog", ENDLESS) as hog:
            server.wait_for(num_requests_running=1)
            with begin(server, "slow", SHORT) as slow:
                server.wait_for(num_requests_waiting=1)
                server.request("POST", TEXT, SHORT, {"X-Request-Id": "refused"}).error(503)
                time.sleep(0.05)
                hog.close()
                assert finish_reading(slow.getresponse()).status == 200
        assert_blames(server, "slow", "slot")
        assert server.line_of("slow")["queue"] >= 0.05
        refused, left = server.line_of("refused"), server.line_of("hog")
        assert refused["error"].startswith("2 requests are in progress")
        assert refused["level"] == "WARNING"
        assert (left["status"], left["finish_reason"]) == (499, "abort")
        found = server.metrics()
        assert [found[f"http_responses_total:{code}"] for code in (200, 499, 503)] == [1, 1, 1]


def test_a_time_out_in_the_queue(tessera, miniature):
    """Waits are counted when a step ends, so the time must hold one even on a crowded machine."""
    with serve(tessera, miniature, "--max-num-seqs", 1, "--queue-timeout", 2.5) as server:
        with begin(server, "hog", ENDLESS):
            server.wait_for(num_requests_running=1)
            server.request("POST", TEXT, SHORT, {"X-Request-Id": "late"}).error(503)
        assert_blames(server, "late", "slot")
        assert "waited 2.5 seconds in the queue" in server.line_of("late")["error"]
        assert server.line_of("late")["queue"] >= 2.5


def test_a_full_kv_cache_and_a_preemption(tessera, miniature):
    """Each has 6 of the 10 pages at its end. The two choices of a request are queued together."""
    with serve(tessera, miniature, "--kv-cache-memory-bytes", 10 * PAGE_BYTES) as server:
        prompts = [random_ids(330, seed) for seed in (1, 2)]
        server.post(TEXT, prompt=prompts, max_tokens=50, ignore_eos=True, request_id="full")
        assert waits(server.line_of("full"))["kv"] > 0
        assert not {"slot", "preempted"} & waits(server.line_of("full")).keys()
        server.post(TEXT, prompt=[[3], [4]], max_tokens=600, ignore_eos=True, request_id="grown")
        assert_blames(server, "grown", "preempted")
        assert server.metrics()["num_preemptions_total"] > 0


@pytest.fixture(scope="module")
def roomy(tessera, miniature):
    flags = ["--max-num-batched-tokens", 256, "--long-prefill-token-threshold", 128]
    with serve(tessera, miniature, *flags) as server:
        yield server


def test_a_long_prompt_shows_while_it_is_read_and_in_its_neighbours_lines(roomy):
    before = roomy.metrics()["prompt_tokens_total"]
    with begin(roomy, "long", {"prompt": [7] * 200_000, "max_tokens": 1}):
        roomy.wait_for(num_requests_running=1)
        roomy.post(TEXT, prompt=[9], max_tokens=4, ignore_eos=True, request_id="beside")
        found = roomy.metrics()
    read = found["prompt_tokens_total"] - before - 1
    assert 0 < read < 200_000
    assert read + found["prompt_tokens_pending"] == 200_000
    assert_blames(roomy, "beside", "prefill")
    roomy.wait_for(prompt_tokens_pending=0)


def test_a_miss_of_the_cache_and_a_shared_prefix(roomy):
    prompt = random_ids(500, 3)
    for name in "miss", "hit":
        roomy.post(TEXT, prompt=prompt, max_tokens=1, request_id=name)
    assert [roomy.line_of(name)["cached_tokens"] for name in ("miss", "hit")] == [0, 499]
    assert not waits(roomy.line_of("miss"))
    roomy.post(TEXT, prompt=random_ids(1000, 4), n=2, max_tokens=1, request_id="shared")
    assert_blames(roomy, "shared", "prefix")


def test_a_client_that_does_not_read(roomy):
    with begin(roomy, "deaf", ENDLESS | {"stream": True, "logprobs": 20}) as deaf:
        deaf.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        roomy.wait_for(num_requests_stalled=1)
        time.sleep(0.1)
    assert_blames(roomy, "deaf", "client")


def test_an_image(roomy):
    messages = asking(halves("red", "blue", (700, 700)))
    roomy.post(CHAT, messages=messages, max_tokens=1, request_id="image")
    assert_blames(roomy, "image", "images")
    assert roomy.line_of("image")["images"] == 1
    assert roomy.line_of("image")["image_intake"] <= roomy.line_of("image")["prepare"]


def test_a_grammar(roomy):
    schema = {"enum": [f"choice number {i}" for i in range(3000)]}
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    roomy.post(CHAT, messages=HELLO, max_tokens=1, response_format=form, request_id="grammar")
    assert_blames(roomy, "grammar", "grammar")


def test_http_metrics_have_vllms_names_and_no_label_of_a_clients(tessera, miniature):
    with serve(tessera, miniature) as server:
        server.post(TEXT, **SHORT)
        server.request("POST", TEXT, {}).error(400)
        server.request("GET", "/health")
        for i in range(3):
            server.request("GET", f"/nothing/{i}", None, {"X-Request-Id": str(i)}).error(404)
        server.request("PROPFIND", TEXT, None, {"X-Request-Id": "last"}).error(405)
        server.wait_for(**{f"http_responses_total:{c}": n for c, n in [(404, 3), (405, 1)]})
        found = samples(server)
    counts = {tuple(s.labels.values()): s.value for s in found if s.name == "http_requests_total"}
    assert counts == {
        (TEXT, "POST", "2xx"): 1,
        (TEXT, "POST", "4xx"): 1,
        (TEXT, "other", "4xx"): 1,
        ("none", "GET", "4xx"): 3,
    }
    totals = Counter()
    for sample in found:
        totals[sample.name] += sample.value
    assert totals["http_request_duration_seconds_count"] == 6
    assert totals["http_request_duration_highr_seconds_count"] == 6


def test_process_metrics_are_those_of_prometheus_own_client(roomy, tessera):
    def theirs():
        collector = ProcessCollector(pid=lambda: roomy.process.pid, registry=CollectorRegistry())
        return {s.name: s.value for family in collector.collect() for s in family.samples}

    roomy.wait_for(load=0)
    before, found, after = theirs(), samples(roomy), theirs()
    ours = {sample.name: sample.value for sample in found}
    name = "process_cpu_seconds_total"
    assert before[name] - 1e-6 <= ours[name] <= after[name] + 1e-6
    for name in "process_resident_memory_bytes", "process_virtual_memory_bytes":
        assert ours[name] == pytest.approx(after[name], rel=0.2)
    assert ours["process_start_time_seconds"] == pytest.approx(
        after["process_start_time_seconds"], abs=1
    )
    assert ours["process_open_fds"] == pytest.approx(after["process_open_fds"], abs=3)
    pid = roomy.process.pid
    assert ours["process_max_fds"] == resource.prlimit(pid, resource.RLIMIT_NOFILE)[0]
    assert ours["process_threads"] == pytest.approx(len(os.listdir(f"/proc/{pid}/task")), abs=2)
    (build,) = (sample for sample in found if sample.name == "tessera_build_info")
    assert run(tessera, "--version").stdout == f"tessera {build.labels['version']}\n"
