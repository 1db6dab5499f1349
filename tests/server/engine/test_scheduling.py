"""Prompts that are paused for others, their progress, and clients that stop reading."""

import json
import random
import socket
from contextlib import ExitStack, closing
from itertools import pairwise

import pytest
from serving import ENDLESS, HELLO, PATIENCE, Server, read_response

PATH = "/v1/completions"
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
EXACTLY = ["--dtype", "float32"]
SHORT = GREEDY | {"prompt": "Once", "max_tokens": 4}


def noise(count, seed=0):
    return random.Random(seed).choices(range(10, 200), k=count)


def events(response):
    return (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))


def wait_for_progress(chunks):
    return next(c["prompt_progress"] for c in chunks if c["prompt_progress"]["processed"] > 0)


@pytest.mark.parametrize("method", [None, "mtp"])
def test_paused_prompts_equal_their_solo_runs_and_fill_the_cache(tessera, miniature, method):
    """No block fits in this gap, so the stream's steps come between all of them."""
    flags = [*EXACTLY, "--max-token-gap", 1e-6]
    if method:
        flags += ["--speculative-config", json.dumps({"method": method})]
    bodies = [
        GREEDY | {"prompt": noise(count, count), "max_tokens": 6, "logprobs": 0}
        for count in (1500, 400, 150, 20)
    ]

    def assert_same(answer, expected):
        got, wanted = answer["choices"][0], expected["choices"][0]
        assert got["token_ids"] == wanted["token_ids"]
        scores = wanted["logprobs"]["token_logprobs"]
        assert got["logprobs"]["token_logprobs"] == pytest.approx(scores, abs=1e-3)

    with Server(tessera, "serve", miniature, *flags) as server, ExitStack() as stack:
        solo = [server.post(PATH, cache_salt="solo", **body) for body in bodies]
        stack.enter_context(closing(server.send("POST", PATH, ENDLESS)))
        server.wait_for(num_requests_running=1)
        sent = [stack.enter_context(closing(server.send("POST", PATH, body))) for body in bodies]
        for connection, expected in zip(sent, solo, strict=True):
            assert_same(json.load(connection.getresponse()), expected)
        again = server.post(PATH, **bodies[0])
        assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == 1499
        assert_same(again, solo[0])


def test_a_newcomer_and_a_closed_connection_do_not_wait_for_a_chunk(tessera, miniature):
    """The long prompt is one chunk, which would keep these kernels busy for long."""
    flags = [*EXACTLY, "--isa=reference", "--threads=1", "--max-num-batched-tokens=16K"]
    body = {"prompt": noise(16000), "stream": True, "return_progress": True}
    with Server(tessera, "serve", miniature, *flags) as server:
        start = SHORT | {"prompt": body["prompt"][:20]}
        expected = server.post(PATH, cache_salt="solo", **start)["choices"]
        with closing(server.send("POST", PATH, body)) as long, long.getresponse() as response:
            assert wait_for_progress(events(response))["processed"] < 16000
            assert server.post(PATH, **start)["choices"] == expected
        server.wait_for(num_requests_running=0, kv_cache_usage_perc=0)
        assert server.metrics()["iteration_tokens_total_sum"] < 100
        assert server.post(PATH, **start)["choices"] == expected


def test_a_retry_finds_the_chunks_that_were_finished(tessera, smollm2):
    flags = ["--isa=reference", "--threads=1", "--max-num-batched-tokens=32"]
    flags += ["--max-token-gap=60", "--max-model-len=1K"]
    body = {"prompt": noise(900), "stream": True, "return_progress": True}
    with Server(tessera, "serve", smollm2, *flags) as server:
        with closing(server.send("POST", PATH, body)) as long, long.getresponse() as response:
            reports = (each["prompt_progress"]["processed"] for each in events(response))
            assert next(count for count in reports if count > 32 and count % 32)
        server.wait_for(num_requests_running=0)
        retry = server.post(PATH, prompt=body["prompt"][:33], max_tokens=1)
    assert retry["usage"]["prompt_tokens_details"]["cached_tokens"] == 32


def test_return_progress_counts_up_to_the_prompt_before_any_text(server):
    body = GREEDY | {"prompt": noise(2000), "max_tokens": 2, "stream": True}
    for cached in 0, 1999:
        chunks = server.post(PATH, return_progress=True, **body)
        reports = [chunk["prompt_progress"] for chunk in chunks[:-2]]
        assert all(chunk["choices"][0]["text"] == "" for chunk in chunks[:-2])
        assert all(each.keys() == {"total", "cache", "processed", "time_ms"} for each in reports)
        assert all((each["total"], each["cache"]) == (2000, cached) for each in reports)
        for before, after in pairwise(reports):
            assert cached <= before["processed"] < after["processed"]
            assert before["time_ms"] <= after["time_ms"]
        assert reports[-1]["processed"] == 2000
        assert not any("prompt_progress" in chunk for chunk in chunks[-2:])
    assert len(server.post(PATH, **body)) == 2


def test_the_official_client_reads_a_chat_with_progress(server):
    with server.client.chat.completions.stream(
        model=server.model, messages=HELLO, temperature=0, n=2, extra_body={"return_progress": True}
    ) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        choices = stream.get_final_completion().choices
    expected = server.chat()
    assert [each.message.content for each in choices] == [expected.choices[0].message.content] * 2
    last = {c.choices[0].index: c.prompt_progress for c in chunks if hasattr(c, "prompt_progress")}
    assert [last[i]["processed"] for i in (0, 1)] == [expected.usage.prompt_tokens] * 2


def test_a_client_that_stops_reading_gives_up_its_slot_and_loses_nothing(tessera, miniature):
    body = GREEDY | {"prompt": "Once", "max_tokens": 4600, "stream": True}
    flags = [*EXACTLY, "--max-num-seqs", 1, "--threads", 1]
    with Server(tessera, "serve", miniature, *flags) as server, socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.settimeout(PATIENCE)
        deaf.connect((server.host, server.port))
        data = json.dumps(body)
        head = f"POST {PATH} HTTP/1.1\r\nHost: {server.host}\r\nContent-Length: {len(data)}\r\n\r\n"
        deaf.sendall((head + data).encode())
        server.wait_for(num_requests_running=1)

        assert server.post(PATH, **SHORT)["usage"]["completion_tokens"] == 4
        server.wait_for(num_preemptions_total=1, num_requests_waiting=1, num_requests_running=0)
        late = [chunk["choices"][0] for chunk in read_response(deaf).chunks()]
        assert late == [chunk["choices"][0] for chunk in server.post(PATH, **body)]
