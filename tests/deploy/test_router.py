"""Two replicas behind vLLM's router, started with the flags that docs/deployment.md gives."""

import json
import re
import shlex
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import openai
import pytest
from server.serving import CODE_WORDS, PATIENCE, Server, text_of

MANUAL = Path(__file__).parents[2] / "docs/deployment.md"
KEY = "sesame"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def recipe():
    text = re.search(r"^vllm-router (.*?)\n```", MANUAL.read_text(), re.MULTILINE | re.DOTALL)[1]
    return shlex.split(text.replace("\\\n", " "))


class Fleet:
    def __init__(self, stack, tessera, model):
        self.stack, self.tessera, self.model = stack, tessera, model
        self.replicas = [self.start_replica(0), self.start_replica(0)]
        port = free_port()
        # The last use of a flag wins, so only the recipe's addresses are replaced.
        flags = ["--worker-urls", *(replica.url for replica in self.replicas)]
        flags += ["--host=127.0.0.1", f"--port={port}", f"--prometheus-port={free_port()}"]
        router = subprocess.Popen(
            [Path(sys.executable).with_name("vllm-router"), *recipe(), *flags]
        )
        stack.enter_context(router)
        stack.callback(router.kill)
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{port}/v1",
            api_key=KEY,
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )
        wait_until(lambda: router.poll() is not None or self.health() == [True, True])

    def start_replica(self, port):
        flags = ["--served-model-name=mini", "--reasoning-parser=qwen3", f"--api-key={KEY}"]
        flags += ["--dtype=float32", "--threads=1", "--shutdown-timeout=600"]
        replica = Server(self.tessera, "serve", self.model, *flags, port=port)
        self.stack.callback(replica.process.wait)
        self.stack.callback(replica.process.kill)
        return replica

    def health(self):
        """As the router sees it."""
        try:
            listing = self.client.get(str(self.client.base_url.join("/workers")), cast_to=object)
        except openai.APIConnectionError:
            return None
        healthy = {worker["url"]: worker["is_healthy"] for worker in listing["workers"]}
        return [healthy.get(replica.url) for replica in self.replicas]

    def chat(self, messages, **fields):
        fields = {"model": "mini", "temperature": 0, "max_tokens": 100} | fields
        return self.client.chat.completions.create(messages=messages, **fields)

    def home_of(self, reply):
        """The index of the replica that made a reply."""
        name = "id=" + reply.id.removeprefix("chatcmpl-")
        logs = [replica.log for replica in self.replicas]
        return wait_until(lambda: [i for i, log in enumerate(logs) if name in "".join(log)])[0]

    def occupy_both(self):
        """Starts an endless stream on each replica. Gives (messages, stream) in their order."""
        found = {}
        for word in CODE_WORDS[:2]:
            messages = conversation(word)
            endless = {"max_tokens": 200_000, "extra_body": {"ignore_eos": True}}
            stream = self.stack.enter_context(self.chat(messages, stream=True, **endless))
            next(stream)
            busy = {i for i, r in enumerate(self.replicas) if r.metrics()["num_requests_running"]}
            (newly_busy,) = busy - found.keys()
            found[newly_busy] = messages, stream
        return found[0], found[1]


def conversation(word):
    """Most of its tokens are its own."""
    system = {"role": "system", "content": f"{word} " * 60}
    return [system, {"role": "user", "content": "Hello!"}]


@pytest.fixture
def fleet(build_dir, miniature):
    with ExitStack() as stack:
        yield Fleet(stack, build_dir / "tessera", miniature)


def test_replies_reasoning_tools_and_keys_pass_through(fleet, miniature):
    cases = json.loads((miniature / "expected.json").read_text())
    reasoning, answer = (part.strip() for part in text_of(cases[0]).split("</think>"))
    deltas = [chunk.choices[0].delta for chunk in fleet.chat(cases[0]["messages"], stream=True)]
    assert "".join(delta.content or "" for delta in deltas) == answer
    assert "".join(getattr(delta, "reasoning", None) or "" for delta in deltas) == reasoning
    unthinking = {"chat_template_kwargs": {"enable_thinking": False}}
    reply = fleet.chat(cases[0]["messages"], extra_body=unthinking)
    assert reply.usage.completion_tokens_details.reasoning_tokens == 0

    case = next(case for case in cases if "<function=get_time>" in case["reply"])
    (call,) = fleet.chat(case["messages"], tools=case["tools"]).choices[0].message.tool_calls
    assert call.function.name == "get_time"
    with pytest.raises(openai.AuthenticationError):
        fleet.chat(cases[0]["messages"], extra_headers={"Authorization": "Bearer wrong"})


def test_a_conversation_returns_to_the_replica_that_has_its_prefix(fleet):
    talks = fleet.occupy_both()
    for _, stream in talks:
        stream.close()
    for home in 0, 1, 1, 0, 0, 1:  # no rotation gives this order
        messages = talks[home][0]
        messages += [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Hello!"}]
        reply = fleet.chat(messages, max_tokens=4)
        assert fleet.home_of(reply) == home
        assert reply.usage.prompt_tokens_details.cached_tokens > reply.usage.prompt_tokens / 2


def test_a_killed_replica_loses_only_its_requests_in_flight_and_comes_back(fleet):
    (orphan, lost), (_, kept) = fleet.occupy_both()
    fleet.replicas[0].process.kill()

    # At once, before any health check has failed, and with the dead replica's own prefix.
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: fleet.chat(orphan, max_tokens=4), range(40)))
    assert {fleet.home_of(reply) for reply in replies} == {1}
    with pytest.raises(Exception, match=r"peer closed|Stream error|Connection error"):
        list(lost)
    made = fleet.replicas[1].metrics()["generation_tokens_total"]
    while fleet.replicas[1].metrics()["generation_tokens_total"] < made + 100:
        assert next(kept).choices[0].finish_reason is None

    wait_until(lambda: fleet.health() == [False, True])
    fleet.replicas[0] = fleet.start_replica(fleet.replicas[0].port)
    wait_until(lambda: fleet.health() == [True, True])
    words = (f"{number} {CODE_WORDS[-1]}" for number in range(10_000))
    wait_until(lambda: fleet.home_of(fleet.chat(conversation(next(words)), max_tokens=1)) == 0)


def test_a_stopped_replica_loses_nothing(fleet):
    (orphan, draining), (_, other) = fleet.occupy_both()
    other.close()
    stopping = fleet.replicas[0]
    stopping.process.terminate()
    wait_until(lambda: stopping.request("GET", "/health").status == 503)
    assert {fleet.home_of(fleet.chat(orphan, max_tokens=4)) for _ in range(20)} == {1}
    made = stopping.metrics()["generation_tokens_total"]
    while stopping.metrics()["generation_tokens_total"] < made + 100:
        assert next(draining).choices[0].finish_reason is None
    draining.close()
    assert stopping.process.wait(PATIENCE) == 0
