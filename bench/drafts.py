"""Measures what drafts gain on real text, with two running servers of one model.

The first has drafts, and the second has --speculative-config '{"method": "none"}'. They take turns
at the same requests, and each figure is a median of the ratios of their times from a reply's first
token to its last. A lone request must get the same reply from both.
"""

import argparse
import json
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

Body = dict[str, Any]

TOP = Path(__file__).parents[1]
EDITED = ["copy-task.txt", "responsiveness.py", "start_up.py", "synthetic_gguf.py", "drafts.py"]
EDITS = ["Add a comment at the top", "Rename the first variable to `value`", "Fix any typos"]
SUBJECTS = ["a lighthouse keeper", "the history of tea", "why the sky is blue", "a lost dog"]
SUBJECTS += ["learning to swim", "the fall of Rome", "a city at night", "how bees live"]
PACKAGES = ["engine/cache", "server/http", "engine/model", "bench/load", "engine/text", "numa"]
TOOL = {
    "name": "run_command",
    "description": "Runs a shell command",
    "parameters": {
        "type": "object",
        "properties": {key: {"type": "string"} for key in ("command", "directory", "reason")},
        "required": ["command", "directory", "reason"],
    },
}


def user(text: str) -> Body:
    return {"role": "user", "content": text}


def editing(index: int) -> list[Body]:
    lines = (TOP / "bench" / EDITED[index % len(EDITED)]).read_text().splitlines()[:40]
    order = f"{EDITS[index % len(EDITS)]}. Reply with the whole file, and nothing else."
    code = "\n".join(lines)
    return [{"messages": [user(f"```python\n{code}\n```\n{order}")], "max_tokens": 256}]


def tool_calls(index: int) -> list[Body]:
    """An agent has run one command in two folders, and is asked for a third."""
    messages = []
    for turn in range(3):
        folder = PACKAGES[(index + turn) % len(PACKAGES)]
        messages.append(user(f"Run the tests of {folder}."))
        arguments = {
            "command": f"python -m pytest --verbose --maxfail=3 --durations=10 tests/{folder}",
            "directory": "/home/builder/projects/inference-server",
            "reason": f"Check that the tests of {folder} still pass after the last change",
        }
        function = {"name": TOOL["name"], "arguments": json.dumps(arguments)}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "All passed."})
    tools = [{"type": "function", "function": TOOL}]
    return [
        {"messages": messages[:-2], "tools": tools, "tool_choice": "required", "max_tokens": 120}
    ]


def prose(index: int) -> list[Body]:
    form = ["a story", "an essay", "a letter"][index % 3]
    text = f"Write {form} about {SUBJECTS[index % len(SUBJECTS)]}."
    return [{"messages": [user(text)], "max_tokens": 64, "temperature": 0.7, "seed": index}]


def streams(index: int) -> list[Body]:
    return [prose(16 * index + i)[0] | {"max_tokens": 32, "ignore_eos": True} for i in range(16)]


TASKS: dict[str, Callable[[int], list[Body]]] = {
    "editing": editing,
    "tool-calls": tool_calls,
    "prose": prose,
    "16-streams": streams,
}


@dataclass
class Reply:
    tokens: list[int]
    first: float
    last: float


def chunks(url: str, body: Body) -> Iterator[Body]:
    """Under a salt of its own, so that no earlier run's reply is there to be copied."""
    fields = {"temperature": 0, "stream": True, "return_token_ids": True}
    data = json.dumps(fields | {"cache_salt": uuid.uuid4().hex} | body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/chat/completions", data, headers)
    with urllib.request.urlopen(request) as response:
        yield from (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))


def ask(url: str, body: Body) -> Reply:
    tokens, times = [], []
    for chunk in chunks(url, body):
        if ids := chunk["choices"][0].get("token_ids"):
            tokens += ids
            times.append(time.monotonic())
    return Reply(tokens, times[0], times[-1])


def run(url: str, bodies: list[Body]) -> tuple[float, list[Reply]]:
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = list(pool.map(lambda body: ask(url, body), bodies))
    return max(r.last for r in replies) - min(r.first for r in replies), replies


def compare(urls: list[str], task: str, rounds: int) -> None:
    ratios, speeds = [], []
    for index in range(rounds):
        results = {url: run(url, TASKS[task](index)) for url in urls[:: 1 - index % 2 * 2]}
        (seconds, replies), (plain_seconds, plain) = (results[url] for url in urls)
        if len(replies) == 1 and replies[0].tokens != plain[0].tokens:
            raise SystemExit(f"{task} {index}: drafts have changed the reply")
        ratios.append(plain_seconds / seconds)
        speeds.append(sum(len(reply.tokens) - 1 for reply in plain) / plain_seconds)
    print(
        f"{task:<11} {median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f}) times "
        f"{median(speeds):.1f} tokens a second",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs=2, metavar="URL")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    for task in arguments.tasks:
        compare([url.rstrip("/") for url in arguments.urls], task, arguments.rounds)


if __name__ == "__main__":
    main()
