"""What the tests of the prefix cache share."""

from dataclasses import dataclass
from random import Random
from typing import Any

from serving import Server

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
EXACTLY = ["--dtype", "float32", "--threads", "1"]
NO_DRAFTS = ["--speculative-config", '{"method": "none"}']
TWO_SOCKETS = ["--dtype", "float32", "--topology", "pack:2 numa:2 core:1 pu:1"]

MOODS = ["old", "young", "quiet", "clever", "sleepy", "hungry"]
ANIMALS = ["fox", "owl", "cat", "dog", "bear", "wolf", "hare", "crow", "frog", "mouse"]
ACTS = ["ran to", "slept by", "looked at", "walked past", "sang near", "hid behind"]
PLACES = ["river", "hill", "barn", "forest", "bridge", "garden", "lake", "road"]


def filler(tokenizer: Any, tokens: int, seed: int) -> str:
    """Sentences that the miniature knows, of at least so many tokens."""
    choose, lines = Random(seed).choice, []
    while tokens > 0:
        lines.append(
            f"The {choose(MOODS)} {choose(ANIMALS)} {choose(ACTS)} the {choose(PLACES)}.\n"
        )
        tokens -= len(tokenizer.encode(lines[-1]).ids)
    return "".join(lines)


def random_ids(count: int, seed: int) -> list[int]:
    """Ordinary tokens of every test model."""
    return Random(seed).choices(range(3, 130), k=count)


def in_common(a: list[int], b: list[int]) -> int:
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


@dataclass
class Turn:
    prompt: list[int]
    reply: list[int]
    computed: int  # of the prompt's tokens
    approximate: int
    choice: Any


def measure(server: Server, path: str, **fields: Any) -> Turn:
    """A greedy request to an idle server. The work is counted from the sizes of the steps, which
    know nothing of the cache; usage and the cache's own metrics must agree with that."""
    before = server.metrics()
    response = server.post(path, temperature=0, return_token_ids=True, **fields)
    change = {name: value - before[name] for name, value in server.metrics().items()}
    choice, details = response["choices"][0], response["usage"]["prompt_tokens_details"]
    prompt = response.get("prompt_token_ids") or choice["prompt_token_ids"]
    computed = int(change["iteration_tokens_total_sum"]) - (len(choice["token_ids"]) - 1)
    computed -= int(change.get("spec_decode_num_draft_tokens_total", 0))
    computed += int(change.get("spec_decode_num_accepted_tokens_total", 0))
    approximate = details.get("approximate_tokens", 0)
    assert details["cached_tokens"] == len(prompt) - computed - approximate
    assert change["prefix_cache_queries_total"] == len(prompt)
    assert change["prefix_cache_hits_total"] == details["cached_tokens"]
    assert change["prefix_cache_approximate_hits_total"] == approximate
    return Turn(prompt, choice["token_ids"], computed, approximate, choice)


def complete(server: Server, prompt: list[int], **fields: Any) -> Turn:
    fields = {"max_tokens": 3, "ignore_eos": True, "logprobs": 0} | fields
    return measure(server, TEXT, prompt=prompt, **fields)


def scores(turn: Turn) -> list[float]:
    return list(turn.choice["logprobs"]["token_logprobs"])


def scores_from_scratch(server: Server, prompt: list[int], reply: list[int]) -> list[float]:
    """To score a prompt, a server must compute every token of it."""
    response = server.post(TEXT, prompt=prompt + reply, max_tokens=0, echo=True, logprobs=0)
    assert response["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    return list(response["choices"][0]["logprobs"]["token_logprobs"][len(prompt) :])
