"""Measures what a long prompt costs the other clients of a running server, and what they cost it.

Each round reads a long prompt alone. It then reads another while a stream runs, and sends a short
request on the way. The prompts are random token ids, so none is cached and no tokenizer is needed.
"""

import argparse
import json
import os
import random
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from itertools import pairwise
from statistics import median
from typing import Any

WARM_TOKENS = 8  # of the stream, before the long prompt is sent
SHORT_PROMPT = 16


@dataclass
class Round:
    """In seconds."""

    alone: float
    shared: float
    gap: float
    short: float


class Client:
    def __init__(self, url: str):
        self.url = url.rstrip("/").removesuffix("/v1") + "/v1/completions"
        self.headers = {"Content-Type": "application/json"}
        if key := os.environ.get("OPENAI_API_KEY"):
            self.headers["Authorization"] = f"Bearer {key}"

    def open(self, prompt_tokens: int, **fields: Any) -> Any:
        prompt = random.choices(range(100, 250), k=prompt_tokens)
        body = {"prompt": prompt, "temperature": 0, "ignore_eos": True} | fields
        request = urllib.request.Request(self.url, json.dumps(body).encode(), self.headers)
        return urllib.request.urlopen(request)

    def time(self, prompt_tokens: int, max_tokens: int) -> float:
        start = time.monotonic()
        with self.open(prompt_tokens, max_tokens=max_tokens) as response:
            response.read()
        return time.monotonic() - start

    def time_stream(self, tokens: int, warm: threading.Event, over: threading.Event) -> float:
        """The longest gap from when it sets `warm` until the first token after `over`."""
        times = []
        try:
            with self.open(SHORT_PROMPT, max_tokens=tokens, stream=True) as response:
                for line in response:
                    if line.startswith(b"data: {"):
                        times.append(time.monotonic())
                        if over.is_set():
                            return max(b - a for a, b in pairwise(times[WARM_TOKENS - 1 :]))
                        if len(times) == WARM_TOKENS:
                            warm.set()
        finally:
            warm.set()
        raise SystemExit("the stream ended before the long prompt; raise --input-len")


def run_round(client: Client, arguments: argparse.Namespace, arrival: float) -> Round:
    """The short request comes after the share `arrival` of the long prompt's time alone."""
    alone = client.time(arguments.input_len, 1)
    warm, over = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        gap = pool.submit(client.time_stream, arguments.input_len, warm, over)
        try:
            warm.wait()
            long = pool.submit(client.time, arguments.input_len, 1)
            time.sleep(arrival * alone)
            short = client.time(SHORT_PROMPT, arguments.short_output_len)
            shared = long.result()
        finally:
            over.set()
        return Round(alone, shared, gap.result(), short)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-url", default="http://127.0.0.1:8000")
    parser.add_argument("--input-len", type=int, default=4000, help="the long prompt's tokens")
    parser.add_argument("--short-output-len", type=int, default=8, help="the short reply's tokens")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="time only the long prompt alone")
    arguments = parser.parse_args()
    client = Client(arguments.base_url)
    client.time(arguments.input_len, 1)  # so that no round pays for touching the memory
    if arguments.alone:
        times = [client.time(arguments.input_len, 1) for _ in range(arguments.repeats)]
        print(f"alone: {median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
        return

    print("| Round | Alone | Beside the others | Longest gap | Short request |")
    print("|---|---|---|---|---|")
    ratios = []
    for i in range(arguments.repeats):
        alone, *others = astuple(run_round(client, arguments, (i + 0.5) / arguments.repeats * 0.8))
        ratios.append([seconds / alone for seconds in others])
        cells = " | ".join(f"{seconds:.2f} s ({seconds / alone:.3f})" for seconds in others)
        print(f"| {i + 1} | {alone:.2f} s | {cells} |", flush=True)
    medians = " | ".join(f"{median(column):.3f}" for column in zip(*ratios, strict=True))
    print(f"| Median ratio | 1 | {medians} |")
    print("| Target | | 1.250 | 0.050 | 0.100 |")


if __name__ == "__main__":
    main()
