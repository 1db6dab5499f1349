"""Batching, the queue, lost clients and draining."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from serving import CODE_WORDS, ENDLESS, PATIENCE, Server, finish_reading

PATH = "/v1/completions"
SHORT = {"prompt": "Once", "max_tokens": 2, "ignore_eos": True}
LONG_PROMPT = {"prompt": [1] * 200_000, "max_tokens": 1}
PAGE_BYTES = 64 * 2048  # of the miniature's KV cache, in float32


def held(server, body):
    """A request that lasts until the end of a `with`."""
    return closing(server.send("POST", PATH, body))


def status_of(pid, name):
    """The words of a line in a process's status. None if there is no such process."""
    with suppress(OSError):
        return (
            Path(f"/proc/{pid}/status")
            .read_text()
            .partition(f"\n{name}:")[2]
            .split("\n")[0]
            .split()
        )


def test_a_long_context_takes_memory_only_as_it_is_used(tessera, miniature):
    """The cache may grow to 512 MiB."""
    flags = ["--max-model-len", 262144, "--max-num-seqs", 1, "--dtype", "float32", "--threads", 1]
    with Server(tessera, "serve", miniature, *flags) as server:
        assert server.chat().choices[0].finish_reason == "stop"
        assert int(status_of(server.process.pid, "VmHWM")[0]) < 256 << 10


def test_16_requests_equal_their_solo_runs_among_cancellations_and_preemptions(tessera, miniature):
    """Each grows to two pages, and the cache has twelve. One has a prompt of a single token."""
    turn = "<|im_start|>user\nRepeat: {}<|im_end|>\n<|im_start|>assistant\n<think>\n"
    prompts = [[32], *(turn.format(f"{word} {i}") for i, word in enumerate(CODE_WORDS[:15]))]
    greedy = {"temperature": 0, "max_tokens": 80, "ignore_eos": True, "return_token_ids": True}
    flags = ["--dtype", "float32", "--max-num-seqs", 10, "--max-num-batched-tokens", 40]
    flags += ["--kv-cache-memory-bytes", 12 * PAGE_BYTES]
    with Server(tessera, "serve", miniature, *flags) as server, ExitStack() as stack:
        solo = [server.post(PATH, prompt=prompt, **greedy)["choices"][0] for prompt in prompts]
        assert len({choice["text"] for choice in solo}) == 16
        assert server.metrics()["num_preemptions_total"] == 0

        def begin(some):
            return [stack.enter_context(held(server, greedy | {"prompt": each})) for each in some]

        kept = begin(prompts[:8])
        crowd = ENDLESS | {"max_tokens": 700, "n": 128, "stream": True}
        with held(server, crowd) as doomed, doomed.getresponse():
            kept += begin(prompts[8:])
        together = [finish_reading(each.getresponse()).json()["choices"][0] for each in kept]
        assert together == solo
        server.wait_for(load=0, kv_cache_usage_perc=0)
        assert server.metrics()["request_success_total:abort"] > 0
        assert server.metrics()["num_preemptions_total"] > 0


@pytest.fixture(scope="module")
def two_slots(tessera, miniature):
    flags = ["--max-num-seqs", 2, "--max-num-batched-tokens", 64, "--heartbeat-interval", 0.01]
    flags += ["--long-prefill-token-threshold", 32, "--scheduling-policy", "priority"]
    with Server(tessera, "serve", miniature, *flags, "--max-num-queued-reqs", 5) as server:
        yield server


@pytest.fixture
def idle(two_slots):
    two_slots.wait_for(load=0, num_requests_running=0)
    return two_slots


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_prompt_holds_up_nobody_and_ends_with_its_client(idle, stream):
    before = idle.metrics()["iteration_tokens_total_sum"]
    with held(idle, LONG_PROMPT | {"stream": stream}) as connection:
        idle.wait_for(num_requests_running=1)
        if stream:
            with connection.getresponse() as response:
                assert response.readline().startswith(b": ")
                assert idle.post(PATH, **SHORT)["usage"]["completion_tokens"] == 2
        else:
            assert idle.post(PATH, **SHORT)["usage"]["completion_tokens"] == 2
    idle.wait_for(num_requests_running=0, kv_cache_usage_perc=0)
    assert idle.metrics()["iteration_tokens_total_sum"] - before < len(LONG_PROMPT["prompt"]) / 2


def test_the_queue_has_heartbeats_priorities_and_a_bound(idle):
    with ExitStack() as stack:
        first, _ = (stack.enter_context(held(idle, ENDLESS)) for _ in range(2))
        idle.wait_for(num_requests_running=2)
        patient = stack.enter_context(held(idle, ENDLESS | {"stream": True}))
        assert stack.enter_context(patient.getresponse()).readline().startswith(b": ")
        stack.enter_context(held(idle, ENDLESS))
        urgent = stack.enter_context(held(idle, SHORT | {"priority": -1}))
        idle.wait_for(num_requests_waiting=3, load=5)

        refused = idle.request("POST", PATH, SHORT)
        assert refused.error(503)["type"] == "ServiceUnavailableError"
        assert refused.headers["Retry-After"] == "1"
        assert idle.post("/tokenize", prompt="a")["count"] == 1
        first.close()
        assert finish_reading(urgent.getresponse()).status == 200


def test_the_queue_times_out(tessera, miniature):
    flags = ["--max-num-seqs", 1, "--queue-timeout", 0.3]
    with Server(tessera, "serve", miniature, *flags) as server, held(server, ENDLESS):
        server.wait_for(num_requests_running=1)
        for stream in False, True:
            response = server.request("POST", PATH, SHORT | {"stream": stream})
            assert "in the queue" in response.error(503)["message"]
            assert response.headers["Retry-After"] == "1"
        server.wait_for(num_requests_running=1, num_requests_waiting=0)


def test_health_answers_while_the_excess_is_shed(tessera, miniature):
    with Server(tessera, "serve", miniature, "--max-num-seqs", 1) as server, ExitStack() as stack:
        for _ in range(384):
            stack.enter_context(held(server, ENDLESS))
        server.wait_for(load=384, num_requests_waiting=383)
        # Connections that are kept alive would take the remaining threads.
        extra = [stack.enter_context(held(server, SHORT)).getresponse() for _ in range(200)]
        assert {response.status for response in extra} == {503}
        assert "close" in {response.headers["Connection"] for response in extra}
        assert server.request("GET", "/health").status == 200


def test_requests_are_handled_off_the_compute_cpus(tessera, miniature):
    compute, *others = sorted(os.sched_getaffinity(0))
    if not others:
        pytest.skip("needs two CPUs")
    env = os.environ | {"VLLM_CPU_OMP_THREADS_BIND": str(compute)}
    with Server(tessera, "serve", miniature, env=env) as server, held(server, ENDLESS):
        server.wait_for(num_requests_running=1)
        masks = []
        for thread in os.listdir(f"/proc/{server.process.pid}/task"):
            with suppress(ProcessLookupError):
                masks.append(os.sched_getaffinity(int(thread)))
        assert set(others) in masks


def check_drain(server, pid):
    """The short request is queued behind the endless one, so it runs only during the drain."""
    with held(server, ENDLESS) as endless, ThreadPoolExecutor() as threads:
        server.wait_for(num_requests_running=1)
        queued = threads.submit(server.post, PATH, **SHORT)
        server.wait_for(num_requests_waiting=1)
        os.kill(pid, signal.SIGTERM)
        while (health := server.request("GET", "/health")).status == 200:
            pass
        assert "shutting down" in health.error(503)["message"]
        server.request("POST", PATH, SHORT).error(503)
        assert server.metrics()["num_requests_waiting"] == 1
        endless.close()
        assert queued.result()["usage"]["completion_tokens"] == 2
    assert server.process.wait(PATIENCE) == 0


DRAINING = ["--max-num-seqs", 1, "--shutdown-timeout", 10 * PATIENCE]


def test_sigterm_drains(tessera, miniature):
    with Server(tessera, "serve", miniature, *DRAINING) as server:
        check_drain(server, server.process.pid)


def test_sigterm_drains_as_pid_1(tessera, miniature):
    namespace = ["unshare", "--map-root-user", "--pid", "--kill-child"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode != 0:
        pytest.skip("this system gives no PID namespace")
    with Server(*namespace, tessera, "serve", miniature, *DRAINING) as server:
        parent = str(server.process.pid)
        (pid,) = (int(pid) for pid in os.listdir("/proc") if status_of(pid, "PPid") == [parent])
        assert status_of(pid, "NSpid")[-1] == "1"
        check_drain(server, pid)


@pytest.mark.parametrize(("stop", "seconds"), [(signal.SIGINT, 1000), (signal.SIGTERM, 0.1)])
def test_streams_that_outlast_the_server_end_in_good_order(tessera, miniature, stop, seconds):
    with (
        Server(tessera, "serve", miniature, "--shutdown-timeout", seconds) as server,
        held(server, ENDLESS | {"stream": True}) as connection,
    ):
        response = connection.getresponse()
        server.process.send_signal(stop)
        assert "shutting down" in finish_reading(response).chunks()[-1]["error"]["message"]
        assert server.process.wait(PATIENCE) == 0
