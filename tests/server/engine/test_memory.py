"""The budget for requests' memory. Memory is what Linux reports, and not what the server counts."""

import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle, islice
from pathlib import Path
from threading import Barrier

import pytest
from media.pictures import part, save
from PIL import Image
from serving import ENDLESS, HELLO, PATIENCE, Server, failure_line, read_response, run

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
MIB = 1 << 20


def memory(server, name):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", status)[1])


def encode(**fields):
    """An @ becomes an escaped comma."""
    return json.dumps(fields, separators=(",", ":")).encode().replace(b"@", b"\\u002c")


def head(path, size, version="1.1"):
    return (
        f"POST {path} HTTP/{version}\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n".encode()
    )


def small_values(count):
    zeros = [0] * count
    return [
        (CHAT, encode(messages=HELLO, max_tokens=1, extra=zeros)),
        (COMPLETIONS, encode(prompt="Once", max_tokens=1, extra=zeros)),
        (MESSAGES, encode(messages=HELLO, max_tokens=1, extra=zeros)),
        (RESPONSES, encode(input="Hello!", max_output_tokens=1, extra=zeros)),
    ]


def tool_inputs(count):
    use = {"type": "tool_use", "id": "a", "name": "f", "input": {"a": [0] * count}}
    messages = [*HELLO, {"role": "assistant", "content": [use]}, *HELLO]
    return [(MESSAGES, encode(messages=messages, max_tokens=1))]


def escaped_arguments(count):
    function = {"name": "f", "arguments": '{"a":[0' + "@0" * count + "]}"}
    chat = {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}
    item = {"type": "function_call", "call_id": "a", **function}
    return [
        (CHAT, encode(messages=[*HELLO, chat, *HELLO], max_tokens=1)),
        (RESPONSES, encode(input=[*HELLO, item, *HELLO], max_output_tokens=1)),
    ]


def echoes(count):
    return [(COMPLETIONS, encode(prompt="\x01" * count, echo=True, n=128, max_tokens=0))]


def images(side):
    url = part(save(Image.new("1", (side, side)), "PNG"))["image_url"]["url"]
    small = {"max_pixels": 4096}

    def fields(key, image, limit):
        return {key: [{"role": "user", "content": [image]}], limit: 1, "mm_processor_kwargs": small}

    block = {"type": "image", "source": {"type": "url", "url": url}}
    item = {"type": "input_image", "image_url": url}
    return [
        (CHAT, encode(**fields("messages", {"image_url": {"url": url}}, "max_tokens"))),
        (MESSAGES, encode(**fields("messages", block, "max_tokens"))),
        (RESPONSES, encode(**fields("input", item, "max_output_tokens"))),
    ]


def refusal(path, response):
    """The message of a 413 or a 503, once its dialect's shape has been checked."""
    assert response.headers["Retry-After"] == {413: None, 503: "1"}[response.status]
    if path != MESSAGES:
        return response.error(response.status)["message"]
    kind = {413: "request_too_large", 503: "overloaded_error"}[response.status]
    assert (response.json()["type"], response.json()["error"]["type"]) == ("error", kind)
    return response.json()["error"]["message"]


def at_once(server, requests, meanwhile):
    """Counts the statuses. A reset or a lost connection raises."""
    start = Barrier(len(requests), timeout=PATIENCE)

    def send(request):
        path, body = request
        start.wait()
        response = server.request("POST", path, body)
        if response.status == 400:
            assert re.search("context length|too long", response.body.decode()), response.body
        elif response.status != 200:
            assert re.search("of memory|requests are in progress", refusal(path, response))
        return response.status

    with ThreadPoolExecutor(len(requests)) as pool:
        sent = [pool.submit(send, request) for request in requests]
        while not all(each.done() for each in sent):
            meanwhile()
            time.sleep(0.1)
        return Counter(each.result() for each in sent)


def warm_up(server):
    """The first image and the first use of each connection take memory for good."""
    for path, body in images(64):
        assert server.request("POST", path, body).status == 200
    body = encode(prompt="Hello!").ljust(20_000)
    for _ in range(2):
        with ExitStack() as stack:
            for _ in range(440):
                connection = stack.enter_context(server.connect())
                connection.sendall(head("/tokenize", len(body)) + body)
                assert read_response(connection).status == 200


# The first is a real cap. The second has the budget that a control group of 4 GiB leads to.
@pytest.mark.parametrize(
    ("limit", "flags"), [(4 << 30, []), ("unlimited", ["--request-memory-bytes", "704M"])]
)
def test_400_large_requests_stay_under_4_gib_and_give_it_back(
    tessera, miniature, tool, limit, flags
):
    kinds = small_values(2_000_000) + tool_inputs(2_000_000) + escaped_arguments(570_000)
    requests = 4 * (kinds + echoes(12_000) + small_values(500_000)[:1]) + images(4500)
    program = [tool("prlimit"), f"--as={limit}", tessera]
    with Server(*program, "serve", miniature, "--threads", 1, *flags) as server:

        def probe():
            assert server.request("GET", "/health").status == 200
            assert server.post("/tokenize", messages=HELLO)["count"] > 0
            assert server.metrics()["request_memory_bytes"] <= budget

        greeting = server.chat().choices[0].message.content
        warm_up(server)
        before, budget = memory(server, "VmRSS"), server.metrics()["request_memory_capacity_bytes"]
        statuses = at_once(server, list(islice(cycle(requests), 400)), probe)
        server.wait_for(request_memory_bytes=0, load=0)
        deadline = time.monotonic() + 10
        while memory(server, "VmRSS") >= 1.1 * before and time.monotonic() < deadline:
            time.sleep(0.1)

        assert {200, 503} <= statuses.keys()
        assert server.chat().choices[0].message.content == greeting
        assert memory(server, "VmHWM") < before + budget * 4 / 3 < 4 << 30
        assert memory(server, "VmRSS") < 1.1 * before


@pytest.fixture(scope="module")
def tight(tessera, miniature):
    flags = ["--request-memory-bytes", "32M", "--threads", 1, "--max-num-seqs", 1]
    with Server(tessera, "serve", miniature, *flags) as server:
        yield server


NEVER_FIT = {
    "values": lambda: small_values(300_000),
    "input": lambda: tool_inputs(200_000),
    "arguments": lambda: escaped_arguments(250_000),
    "echo": lambda: echoes(20_000),
    "pixels": lambda: images(2000),
    "word": lambda: [("/tokenize", encode(prompt="a" * 700_000))],
    "scores": lambda: [(COMPLETIONS, encode(prompt=[1] * 2000, n=16, prompt_logprobs=20))],
    "grammars": lambda: [(COMPLETIONS, encode(prompt="Once", n=128, guided_regex="a+"))],
    "schema": lambda: [
        (COMPLETIONS, encode(prompt="Once", guided_choice=[f"{'a' * 200}{i}" for i in range(2500)]))
    ],
}


@pytest.mark.parametrize("kind", NEVER_FIT)
def test_what_could_never_fit_gets_a_413(tight, kind):
    for path, body in NEVER_FIT[kind]():
        before = tight.metrics()["request_memory_refusals_total"]
        response = tight.request("POST", path, body)
        assert response.status == 413, response.body[:300]
        assert "--request-memory-bytes" in refusal(path, response)
        tight.wait_for(request_memory_bytes=0, request_memory_refusals_total=before + 1)


def test_escapes_count_towards_the_limit_on_values(server):
    for path, body in escaped_arguments(1 << 21):
        assert "2097152 values" in refusal(path, server.request("POST", path, body))


def begin_upload(stack, server, declared, sent):
    connection = stack.enter_context(server.connect())
    connection.sendall(head(COMPLETIONS, declared) + b" " * sent)


LARGE = encode(prompt="Once", max_tokens=1, extra="x" * MIB)


def test_bodies_that_are_only_declared_take_nothing(tight):
    with ExitStack() as stack:
        for _ in range(100):
            begin_upload(stack, tight, 32 * MIB, 0)
        tight.wait_for(load=100, request_memory_bytes=0)
        assert tight.request("POST", COMPLETIONS, LARGE).status == 200


def test_a_full_budget_serves_small_requests_and_lets_senders_read_their_503(tight):
    with ExitStack() as stack:
        begin_upload(stack, tight, 32 * MIB, 24 * MIB)
        tight.wait_for(request_memory_bytes=24 * MIB)
        assert tight.chat(max_tokens=4).usage.completion_tokens == 4
        for path in [CHAT, MESSAGES, RESPONSES]:
            response = tight.request("POST", path, b" " * (20 * MIB))
            assert response.status == 503
            assert "fill their 32 MiB" in refusal(path, response)
    tight.wait_for(request_memory_bytes=0)
    assert tight.request("POST", COMPLETIONS, LARGE).status == 200


def test_a_request_in_the_queue_has_let_go_of_its_messages(tight):
    messages = [HELLO[0] | {"unread": "x" * MIB}]
    waiting = [
        (CHAT, encode(messages=messages)),
        (MESSAGES, encode(messages=messages, max_tokens=9)),
        (RESPONSES, encode(input=messages, store=False)),
    ]
    with ExitStack() as stack:
        stack.callback(tight.send("POST", COMPLETIONS, ENDLESS).close)
        tight.wait_for(num_requests_running=1)
        before = memory(tight, "RssAnon")
        for count, (path, body) in enumerate(20 * waiting, 1):
            stack.callback(tight.send("POST", path, body).close)
            tight.wait_for(num_requests_waiting=count)
        assert memory(tight, "RssAnon") - before < 60 * MIB * 0.75
    tight.wait_for(request_memory_bytes=0)


def test_events_that_wait_for_a_slow_reader_are_claimed(tessera, miniature):
    fields = ENDLESS | {"max_tokens": 800, "n": 32, "logprobs": 20, "stream": True}
    with Server(tessera, "serve", miniature, "--threads", 1) as server:
        with closing(server.send("POST", COMPLETIONS, fields)) as connection:
            response = connection.getresponse()
            before, stopped = {}, server.metrics()
            while before.get("iteration_tokens_total_sum") != stopped["iteration_tokens_total_sum"]:
                time.sleep(1)
                before, stopped = stopped, server.metrics()
            unread = stopped["iteration_tokens_total_sum"] - stopped["generation_tokens_total"]
            response.read(MIB // 2)
            claimed = server.metrics()["request_memory_bytes"] - stopped["request_memory_bytes"]
        assert claimed > unread * 21 * 8 > 0  # an id and a float for each score
        server.wait_for(request_memory_bytes=0)


def test_what_the_budget_has_room_for_is_served(tessera, miniature):
    history = [{"role": "user", "content": "Once upon a time. " * 3000}] * 20
    photo = part(save(Image.new("L", (2000, 1500)), "JPEG"), detail="low")
    album = encode(messages=[{"role": "user", "content": 12 * [photo]}])
    with Server(tessera, "serve", miniature, "--request-memory-bytes", "704M") as server:
        requests = 24 * [(f"{MESSAGES}/count_tokens", encode(messages=history))]
        assert at_once(server, requests, lambda: None) == {200: 24}
    with Server(tessera, "serve", miniature, "--request-memory-bytes", "96M") as server:
        assert at_once(server, 3 * [("/tokenize", album)], lambda: None) == {200: 3}


def test_a_reply_that_outgrows_the_budget_is_ended(tessera, miniature):
    fields = {"prompt": "Once", "n": 32, "logprobs": 20, "max_tokens": 2000, "ignore_eos": True}
    with Server(tessera, "serve", miniature, "--request-memory-bytes", "16M") as server:
        assert "14 MiB" in server.request("POST", COMPLETIONS, fields).error(413)["message"]
        assert server.metrics()["generation_tokens_total"] > 0


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_long_response_is_written_in_parts(tessera, miniature, version):
    prompt = " " * 100_000
    body = encode(prompt=prompt, echo=True, n=128, max_tokens=0)
    with Server(tessera, "serve", miniature) as server:
        response = server.raw(head(COMPLETIONS, len(body), version) + body)
    assert "Content-Length" not in response.headers
    assert [choice["text"] for choice in response.json()["choices"]] == 128 * [prompt]


def test_a_budget_that_the_machine_lacks_stops_the_start(tessera, miniature):
    result = run(tessera, "serve", miniature, "--port", 0, "--request-memory-bytes", "100000G")
    assert "lower --request-memory-bytes" in failure_line(result)
