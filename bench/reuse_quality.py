"""Measures what approximate prefix reuse costs, on whichever model a running server has.

Each trial caches a document, changes the role, the time and one password at its head, and asks for
passwords from all over it: once with approximate reuse, and once exactly, under another salt.
"""

import argparse
import json
import math
import os
import secrets
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import Any

# Words that even the miniature of the tests knows.
CITIES = "Paris Rome Oslo Lima Cairo Tokyo Delhi Seoul Quito Accra Bern Riga Doha Hanoi Dakar Perth"
WORDS = "apple stone cloud paper lamp chair bread music window candle silver winter honey ladder"
WORDS += " pencil orange castle mirror rocket violin"
ROLES = ["You are a helpful assistant.", "You are a planner.", "You are a coder.", "Be brief."]
SENTENCE = [
    ["The old", "The young", "The quiet", "The clever", "The sleepy", "The hungry"],
    ["fox", "owl", "cat", "dog", "bear", "wolf", "hare", "crow", "frog", "mouse"],
    ["ran to", "slept by", "looked at", "walked past", "sang near", "hid behind"],
    ["the river.", "the hill.", "the barn.", "the forest.", "the bridge.", "the garden."],
]
ZONES = {"head": (0.0, 0.1), "middle": (0.45, 0.55), "tail": (0.9, 1.0)}
STORY = "Tell a story about a fox."

Post = Callable[..., Any]


def sentence(random: Random) -> str:
    return " ".join(random.choice(words) for words in SENTENCE)


@dataclass(frozen=True)
class Fact:
    zone: str
    city: str
    word: str

    def __str__(self) -> str:
        return f"Password of {self.city}: {self.word}."


def write_documents(random: Random, sentences: int, per_zone: int) -> tuple[str, str, list[Fact]]:
    """The text before and after the edit, and the facts of the second."""
    zones = ["edit", *(zone for zone in ZONES for _ in range(per_zone))]
    stale, *words = random.sample(WORDS.split(), len(zones) + 1)
    facts = list(map(Fact, zones, random.sample(CITIES.split(), len(zones)), words))
    body = [sentence(random) for _ in range(sentences)]
    for fact in facts[1:]:
        body.insert(round(random.uniform(*ZONES[fact.zone]) * len(body)), str(fact))
    old, new = (
        f"{role}\nThe time is {random.randint(10, 23)}:{random.randint(10, 59)}.\n{first}\n"
        for role, first in zip(
            random.sample(ROLES, 2), [Fact("edit", facts[0].city, stale), facts[0]], strict=True
        )
    )
    return old + "\n".join(body), new + "\n".join(body), facts


def ask(post: Post, document: str, question: str, opening: str = "", **fields: Any) -> Any:
    messages = [{"role": "system", "content": document}, {"role": "user", "content": question}]
    if opening:
        messages.append({"role": "assistant", "content": opening})
    return post(
        "/v1/chat/completions",
        messages=messages,
        continue_final_message=bool(opening),
        add_generation_prompt=not opening,
        chat_template_kwargs={"enable_thinking": False},
        temperature=0,
        logprobs=True,
        top_logprobs=20,
        return_tokens_as_token_ids=True,
        **fields,
    )


def divergences(exact: Any, approximate: Any) -> Iterator[float]:
    """KL(exact || approximate) at each token, as long as the two replies have the same past.

    Tokens that are not among the best 20 of both count as one, which can only lower it.
    """
    replies = (reply["choices"][0]["logprobs"]["content"] for reply in (exact, approximate))
    for one, other in zip(*replies, strict=False):
        p, q = (
            {each["token"]: math.exp(each["logprob"]) for each in step["top_logprobs"]}
            for step in (one, other)
        )
        pairs = [(p[token], q[token]) for token in p.keys() & q.keys()]
        pairs.append((1 - sum(a for a, _ in pairs), 1 - sum(b for _, b in pairs)))
        yield sum(a * math.log(a / max(b, 1e-7)) for a, b in pairs if a > 1e-7)
        if one["token"] != other["token"]:
            return


@dataclass
class Findings:
    prompt_tokens: list[int] = field(default_factory=list)
    computed: list[float] = field(default_factory=list)  # shares of a prompt, after the edit
    kl: list[float] = field(default_factory=list)
    # By zone: whether the exact and the approximate answer to each question were right.
    answers: dict[str, list[tuple[bool, ...]]] = field(default_factory=lambda: defaultdict(list))


def measure(
    post: Post, tokens: int, trials: int, per_zone: int, opening: str, salt: str
) -> Findings:
    sample = "\n".join(sentence(Random(seed)) for seed in range(100))
    sentences = round(
        100 * (tokens - 50 - 30 * per_zone) / post("/tokenize", prompt=sample)["count"]
    )
    findings = Findings()
    for trial in range(trials):
        old, new, facts = write_documents(Random(trial), sentences, per_zone)
        modes = [
            {"prefix_reuse": mode, "cache_salt": f"{salt} {trial} {mode}"}
            for mode in ["exact", "approximate"]
        ]
        ask(post, old, secrets.token_hex(8), max_tokens=1, **modes[1] | {"prefix_reuse": "exact"})

        stories = [ask(post, new, STORY, max_tokens=16, **mode) for mode in modes]
        findings.kl += divergences(*stories)
        usage = stories[1]["usage"]
        findings.prompt_tokens.append(usage["prompt_tokens"])
        reused = sum(usage["prompt_tokens_details"].values())
        findings.computed.append(1 - reused / usage["prompt_tokens"])

        for fact in facts:
            question, start = f"Password of {fact.city}?", opening.format(city=fact.city)
            replies = [ask(post, new, question, start, max_tokens=4, **mode) for mode in modes]
            findings.kl += divergences(*replies)
            texts = [reply["choices"][0]["message"]["content"] or "" for reply in replies]
            findings.answers[fact.zone].append(tuple(fact.word in text.lower() for text in texts))
    return findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of the server; $VLLM_API_KEY is sent if it is set")
    parser.add_argument("--tokens", type=int, default=4000, help="in a prompt, roughly")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--facts", type=int, default=3, choices=range(1, 6), help="in each zone")
    parser.add_argument("--opening", default="Password of {city}:", help="of each answer")
    parser.add_argument(
        "--salt",
        default=secrets.token_hex(8),
        help="fix it, and a server restarted on its --prefix-cache-dir keeps the exact half",
    )
    arguments = parser.parse_args()

    def post(path: str, **fields: Any) -> Any:
        request = urllib.request.Request(arguments.url + path, json.dumps(fields).encode())
        request.add_header("Content-Type", "application/json")
        if key := os.environ.get("VLLM_API_KEY"):
            request.add_header("Authorization", f"Bearer {key}")
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    found = measure(
        post, arguments.tokens, arguments.trials, arguments.facts, arguments.opening, arguments.salt
    )
    print(
        f"prompts of {fmean(found.prompt_tokens):.0f} tokens: {fmean(found.computed):.1%} computed"
    )
    print(f"KL over {len(found.kl)} tokens: mean {fmean(found.kl):.2g}, most {max(found.kl):.2g}")
    for zone, answers in found.answers.items():
        exact, approximate = map(sum, zip(*answers, strict=True))
        print(f"{zone}: of {len(answers)} right, {exact} exactly and {approximate} approximately")


if __name__ == "__main__":
    main()
