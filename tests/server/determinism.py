"""Sends seeded requests to --deterministic servers in every way that could change their logprobs.

usage: determinism.py TESSERA MODEL REQUESTS [FLAG]...
"""

import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import Any

from caching import NO_DRAFTS, TEXT
from serving import Server

Body = dict[str, Any]

ALL_DRAFTS = ["--speculative-config", '{"method": "auto", "adaptive": false}']
LONGEST = 384


def make_requests(count: int) -> list[Body]:
    """Prompts share beginnings and repeat themselves, so that caches and drafts have work."""
    random = Random(count)
    heads = [random.choices(range(300, 1000), k=size) for size in (0, 0, 0, 5, 20, 70)]
    bodies = []
    for seed in range(count):
        phrase = random.choices(range(300, 1000), k=random.randint(1, 9))
        repeats = 280 // len(phrase) if seed % 40 == 7 else random.randint(1, 3)
        body = {"prompt": random.choice(heads) + phrase * repeats, "seed": seed}
        body |= {"max_tokens": random.randint(2, 12), "temperature": random.choice([0, 0.7, 1])}
        bodies.append(body | {"logprobs": 3, "ignore_eos": True, "return_token_ids": True})
    return bodies


def answers(server: Server, bodies: list[Body], clients: int, seed: int = 0) -> list[Body]:
    order = Random(seed).sample(range(len(bodies)), len(bodies))
    with ThreadPoolExecutor(clients) as pool:
        choices = pool.map(lambda i: server.post(TEXT, **bodies[i])["choices"][0], order)
        return [choice for _, choice in sorted(zip(order, choices, strict=True))]


def continuations(bodies: list[Body], replies: list[Body]) -> list[Body]:
    """Each reply as the end of a prompt, which a cache has from decoding it."""
    pairs = zip(bodies, replies, strict=True)
    return [body | {"prompt": body["prompt"] + reply["token_ids"]} for body, reply in pairs]


def differences(
    program: Path, model: object, count: int, *flags: object
) -> Iterator[tuple[str, int]]:
    """For each way, how many of the requests get anything but what they get alone."""

    def serve(threads: int, *more: object) -> Server:
        common = ["--max-model-len", LONGEST, "--threads", threads]
        return Server(program, "serve", model, *common, *flags, *more)

    def differ(server: Server, clients: int, seed: int) -> int:
        actual = answers(server, bodies, clients, seed)
        return sum(a != b for a, b in zip(actual, alone, strict=True))

    bodies = make_requests(count - count // 5)
    with serve(1, *NO_DRAFTS, "--no-enable-prefix-caching") as server:
        alone = answers(server, bodies, 1)
        later = continuations(bodies, alone)[: count // 5]
        bodies, alone = bodies + later, alone + answers(server, later, 1)

    with tempfile.TemporaryDirectory() as folder:
        with serve(2, *ALL_DRAFTS, "--prefix-cache-dir", folder) as server:
            yield "in crowds of 16, with drafts, on 2 threads", differ(server, 16, 1)
            assert server.metrics()["spec_decode_num_accepted_tokens_total"] > 0
            yield "from the memory cache, in crowds of 3", differ(server, 3, 2)
            assert server.metrics()["prefix_cache_hits_total"] > 0
            server.wait_for(prefix_cache_disk_backlog=0)
        with serve(2, "--prefix-cache-dir", folder) as server:
            yield "from the disk cache, in crowds of 32", differ(server, 32, 3)
            assert server.metrics()["prefix_cache_disk_hits_total"] > 0

    # What the other requests leave of a step's 37 rows is the size of a chunk.
    small = ["--max-num-batched-tokens", 37, "--no-enable-prefix-caching"]
    with serve(7, *small, "--topology", "pack:1 numa:1 core:7 pu:1") as server:
        yield "in chunks of random sizes, on 7 threads", differ(server, 12, 4)


def main() -> None:
    program, model, count, *flags = sys.argv[1:]
    failed = False
    for way, different in differences(Path(program), model, int(count), "--deterministic", *flags):
        print(f"{different} of {count} differ {way}", flush=True)
        failed |= different > 0
    sys.exit(failed)


if __name__ == "__main__":
    main()
