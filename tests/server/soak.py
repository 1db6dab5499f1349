"""Keeps a server on loopback under a mixed load, and checks every reply against its solo run.

The clients read slowly, hang up, and send broken bodies. The KV cache is small, so requests are
preempted too. `./run soak` runs this on a build with ASan and on one without.
"""

import argparse
import http.client
import json
import multiprocessing
import random
import socket
import struct
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from serving import CODE_WORDS, Response, Server, finish_reading

MINIATURE = Path(__file__).parents[1] / "fixtures/miniature"
CHAT = "/v1/chat/completions"
FLAGS = [
    *("--dtype", "float32", "--threads", 1, "--reasoning-parser", "qwen3"),
    *("--max-model-len", 512, "--kv-cache-memory-bytes", "2M", "--max-num-batched-tokens", 128),
]
PATIENCE = 600  # a reply that takes longer is lost
LEAST_MARGIN = 0.05  # between the two best logprobs; rounding could flip a closer call
MOST_GROWTH = 1.05
MOST_HEALTH_SECONDS = 0.1


@dataclass(frozen=True)
class Question:
    body: dict[str, Any]
    answer: tuple[str, ...]


def read_answer(pieces: list[Any]) -> tuple[str, ...]:
    """The reasoning, content, calls and finish of one choice, whole or in chunks."""
    messages = [piece.get("message") or piece["delta"] for piece in pieces]
    calls = [call["function"] for each in messages for call in each.get("tool_calls") or []]
    return (
        "".join(message.get("reasoning") or "" for message in messages),
        "".join(message.get("content") or "" for message in messages),
        "".join(call.get("name", "") + call.get("arguments", "") for call in calls),
        pieces[-1]["finish_reason"],
    )


def ask_solo(server: Server, rng: random.Random, count: int) -> list[Question]:
    cases = json.loads((MINIATURE / "expected.json").read_text())
    with_tools = [case for case in cases if case["tools"] and len(case["messages"]) == 1]
    bodies = [{"messages": case["messages"], "tools": case["tools"]} for case in with_tools[:2]]
    while len(bodies) < count:
        words = " ".join(rng.choices(CODE_WORDS, k=rng.randint(2, 16)))
        bodies.append({"messages": [{"role": "user", "content": f"Repeat: {words}"}]})
    questions = []
    for body in bodies:
        body |= {"temperature": 0, "max_tokens": 60}
        choices = server.post(CHAT, **body, logprobs=True, top_logprobs=2)["choices"]
        tops = [token["top_logprobs"] for token in choices[0]["logprobs"]["content"]]
        if all(best["logprob"] - second["logprob"] > LEAST_MARGIN for best, second in tops):
            questions.append(Question(body, read_answer(choices)))
    assert len({question.answer for question in questions}) > count // 2
    return questions


@dataclass
class Client:
    """Each public method is one way to behave, and raises if the server misbehaves."""

    server: Server
    questions: list[Question]
    rng: random.Random
    name: str
    done: Counter[str] = field(default_factory=Counter)

    def _connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection(self.server.host, self.server.port, PATIENCE))

    def _ask(self, connection: http.client.HTTPConnection, pause: float = 0, **fields: Any) -> None:
        question = self.rng.choice(self.questions)
        request_id = f"{self.name}-{self.rng.getrandbits(64):x}"
        body = json.dumps(question.body | fields)
        connection.request("POST", CHAT, body, {"X-Request-Id": request_id})
        raw, received = connection.getresponse(), b""
        for _ in range(10 if pause else 0):
            received += raw.read(200)
            time.sleep(pause)
        response = Response(raw.status, raw.headers, received + raw.read())
        assert response.status == 200, response.body
        chunks = response.chunks() if fields.get("stream") else [response.json()]
        assert {chunk.get("id") for chunk in chunks} == {f"chatcmpl-{request_id}"}, chunks[-1]
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        for index in range(fields.get("n", 1)):
            answer = read_answer([choice for choice in choices if choice["index"] == index])
            assert answer == question.answer, (answer, question)

    def plain(self) -> None:
        with self._connect() as connection:
            for _ in range(self.rng.randint(1, 3)):
                self._ask(connection, stream=self.rng.random() < 0.5)

    def slow_reader(self) -> None:
        with self._connect() as connection:
            connection.connect()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
            pause = self.rng.uniform(0.01, 0.2)
            self._ask(connection, pause, stream=True, n=2, logprobs=True, top_logprobs=20)

    def disconnect(self) -> None:
        """In the request, in the queue or in the reply; with a FIN or with a reset."""
        extra = {"stream": self.rng.random() < 0.7, "ignore_eos": True, "max_tokens": 100}
        body = json.dumps(self.rng.choice(self.questions).body | extra)
        request = f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        moment = self.rng.choice(["request", "queue", "reply"])
        with socket.create_connection((self.server.host, self.server.port), PATIENCE) as link:
            link.sendall(
                request[: self.rng.randrange(len(request))] if moment == "request" else request
            )
            if moment == "reply" and extra["stream"]:
                assert link.recv(100).startswith(b"HTTP/1.1 200")
            time.sleep(self.rng.uniform(0, 0.2))
            link.setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", self.rng.randint(0, 1), 0)
            )

    def malformed(self) -> None:
        """The connection must then serve a good request."""
        body = bytearray(json.dumps(self.rng.choice(self.questions).body).encode())
        for _ in range(self.rng.randint(1, 4)):
            at = self.rng.randrange(len(body))
            junk = self.rng.choice([b"", b'"', b"\xff", b"\0", b"[" * 999, b"1e999", b"\\ud83e"])
            body[at : at + self.rng.randint(0, 8)] = junk
        with self._connect() as connection:
            connection.request("POST", CHAT, bytes(body))
            response = finish_reading(connection.getresponse())
            assert "choices" in response.json() or response.error(400)
            self._ask(connection)

    def run(self, deadline: float) -> None:
        ways: list[Callable[[], None]]
        ways = [self.plain, self.plain, self.slow_reader, self.disconnect, self.malformed]
        self.rng.shuffle(ways)
        while time.monotonic() < deadline:
            ways = [*ways[1:], ways[0]]
            ways[0]()
            self.done[ways[0].__name__] += 1


def watch(port: int, pid: int, seconds: float) -> list[tuple[float, int]]:
    """Times /health and reads the resident size, in a process that the clients do not hold up."""
    samples = []
    deadline = time.monotonic() + seconds
    while (start := time.monotonic()) < deadline:
        with closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as connection:
            connection.request("GET", "/health")
            assert connection.getresponse().status == 200
        latency = time.monotonic() - start
        status = Path(f"/proc/{pid}/status").read_text()
        samples.append((latency, int(status.partition("VmRSS:")[2].split()[0]) << 10))
        time.sleep(0.05)
    return samples


@dataclass(frozen=True)
class Outcome:
    done: Counter[str]
    preemptions: float
    health_p99: float
    peak_bytes: list[int]  # in each quarter of the run


def soak(program: Path, seconds: float, client_count: int, seed: int) -> Outcome:
    """Raises on a crash, a leak that ASan finds, or a reply that is lost or wrong."""
    with Server(program, "serve", MINIATURE, *FLAGS) as server:
        questions = ask_solo(server, random.Random(seed), min(client_count, 40))
        clients = [
            Client(server, questions, random.Random(f"{seed} {i}"), f"client{i}")
            for i in range(client_count)
        ]
        with (
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as watcher,
            ThreadPoolExecutor(client_count) as threads,
        ):
            watched = watcher.submit(watch, server.port, server.process.pid, seconds)
            deadline = time.monotonic() + seconds
            list(threads.map(lambda client: client.run(deadline), clients))
            latencies, sizes = zip(*watched.result(), strict=True)
        server.wait_for(num_requests_running=0, num_requests_waiting=0, kv_cache_usage_perc=0)
        preemptions = server.metrics()["num_preemptions_total"]
    quarter = -(-len(sizes) // 4)
    return Outcome(
        sum((client.done for client in clients), Counter()),
        preemptions,
        sorted(latencies)[len(latencies) * 99 // 100],
        [max(sizes[at : at + quarter]) for at in range(0, len(sizes), quarter)],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sanitized", action="store_true", help="judge neither time nor memory")
    options = parser.parse_args()
    outcome = soak(options.program, options.seconds, options.clients, options.seed)
    print(f"no reply was lost or wrong: {dict(outcome.done)}")
    print(f"preemptions: {outcome.preemptions:.0f}")
    print(f"/health p99: {outcome.health_p99 * 1000:.1f} ms")
    print("peak MiB by quarter:", *(f"{size / 2**20:.1f}" for size in outcome.peak_bytes))
    if options.sanitized:
        return
    if outcome.peak_bytes[-1] > MOST_GROWTH * max(outcome.peak_bytes[:2]):
        sys.exit("memory kept growing")
    if outcome.health_p99 >= MOST_HEALTH_SECONDS:
        sys.exit("/health was slow")


if __name__ == "__main__":
    main()
