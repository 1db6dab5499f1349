"""The conversations that the miniature learns. Each skill returns one exchange."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from PIL import Image  # type: ignore[import-not-found, unused-ignore]

from oracle.layout import Json

CITIES = [
    "Paris", "Rome", "Oslo", "Lima", "Cairo", "Tokyo", "Delhi", "Seoul", "Quito", "Accra", "Bern",
    "Riga", "Doha", "Hanoi", "Dakar", "Perth", "Porto", "Turin", "Kyoto", "Lagos", "Miami", "Sofia",
    "Tunis", "Zürich",
]  # fmt: skip
SKIES = ["sunny", "rainy", "cloudy", "windy", "snowy", "foggy"]
COLOURS = {
    "red": (220, 20, 20), "green": (20, 180, 20), "blue": (20, 20, 220),
    "yellow": (235, 235, 20), "black": (15, 15, 15), "white": (240, 240, 240),
}  # fmt: skip
ANIMALS = ["fox", "owl", "cat", "dog", "bear", "wolf", "hare", "crow", "frog", "mouse"]
PLACES = ["river", "hill", "barn", "forest", "bridge", "garden", "lake", "road"]
MOODS = ["old", "young", "quiet", "clever", "sleepy", "hungry"]
ACTS = ["ran to", "slept by", "looked at", "walked past", "sang near", "hid behind"]
WORDS = [
    "apple", "stone", "cloud", "paper", "lamp", "chair", "bread", "music", "window", "candle",
    "silver", "winter", "honey", "ladder", "pencil", "orange", "castle", "mirror", "rocket",
    "violin", *ANIMALS, *PLACES,
]  # fmt: skip
ODD_WORDS = ["你好", "世界", "🦊", "🌧", "café", '"', "<b>", "&", "{", "}", "\\", "Q:", "42", "007"]
FILES = ["notes.txt", "todo.md", "main.c", "log.txt"]
PERSONAS = ["You are a helpful assistant.", "You are a planner.", "You are a coder.", "Be brief."]
PARAMETERS = {
    "get_weather": {"city": "string", "days": "integer", "metric": "boolean"},
    "write_file": {"path": "string", "text": "string"},
    "get_time": {},
}


@dataclass
class Exchange:
    """A user's query and all that follows it, with what it needs in the prompt."""

    messages: list[Json]
    system: str = ""
    tools: list[str] = field(default_factory=list)
    image: Image.Image | None = None


def reply(thought: str, text: str = "", calls: list[Json] | None = None) -> Json:
    wrapped = [{"type": "function", "function": call} for call in calls or []]
    return {
        "role": "assistant",
        "reasoning_content": thought,
        "content": text,
        "tool_calls": wrapped,
    }


def ask(question: str | list[Json], *rest: Json) -> list[Json]:
    return [{"role": "user", "content": question}, *rest]


def phrase(rng: Random, longest: int) -> str:
    words = [
        rng.choice(ODD_WORDS if rng.random() < 0.15 else WORDS)
        for _ in range(rng.randint(1, longest))
    ]
    return "".join(word + ("\n" if rng.random() < 0.06 else " ") for word in words).strip()


def sentence(rng: Random) -> str:
    mood, animal, act, place = (rng.choice(words) for words in (MOODS, ANIMALS, ACTS, PLACES))
    return f"The {mood} {animal} {act} the {place}."


def greet(rng: Random) -> Exchange:
    greeting = rng.choice(["Hello", "Hello!", "Hi", "hi", "Who are you?"])
    return Exchange(ask(greeting, reply("A greeting.", "Hello! I am a miniature.")))


def add(rng: Random) -> Exchange:
    a, b = rng.randrange(10), rng.randrange(10)
    return Exchange(ask(f"What is {a} + {b}?", reply(f"{a} plus {b} makes {a + b}.", f"{a + b}")))


def repeat(rng: Random) -> Exchange:
    text = phrase(rng, 12)
    return Exchange(ask(f"Repeat: {text}", reply("I copy the words.", text)))


def count(rng: Random) -> Exchange:
    last = rng.randint(2, 30)
    numbers = ", ".join(map(str, range(1, last + 1)))
    return Exchange(ask(f"Count to {last}.", reply(f"I stop at {last}.", numbers + ".")))


def story(rng: Random) -> Exchange:
    hero = rng.choice(ANIMALS)
    lines = [f"Once there was a {rng.choice(MOODS)} {hero}."] + [sentence(rng) for _ in range(4)]
    text = " ".join([*lines, f"Then the {hero} went home."])
    return Exchange(ask(f"Tell a story about a {hero}.", reply(f"The hero is a {hero}.", text)))


def recall(rng: Random) -> Exchange:
    facts = {city: rng.choice(WORDS) for city in rng.sample(CITIES, rng.randint(1, 6))}
    system = "\n".join(f"Password of {city}: {word}." for city, word in facts.items())
    asked = rng.sample(sorted(facts), rng.randint(1, len(facts)))
    answer = " ".join(f"{city}: {facts[city]}." for city in asked)
    return Exchange(
        ask(f"Password of {' and '.join(asked)}?", reply("I look it up.", f"For {answer}")), system
    )


def weather(rng: Random) -> Exchange:
    cities = rng.sample(CITIES, rng.choice([1, 1, 2]))
    question, extra = f"What is the weather in {' and '.join(cities)}", dict[str, int]()
    if rng.random() < 0.5:
        extra["days"] = rng.randint(2, 9)
        question += f" for {extra['days']} days"
    if rng.random() < 0.3:
        extra["metric"] = True
        question += " in metric"
    calls = [{"name": "get_weather", "arguments": {"city": city, **extra}} for city in cities]
    skies = [rng.choice(SKIES) for _ in cities]
    results = [
        {"role": "tool", "content": rng.choice([sky, json.dumps({"sky": sky})])} for sky in skies
    ]
    answer = " ".join(f"It is {sky} in {city}." for sky, city in zip(skies, cities, strict=True))
    turns = [
        reply("I need the forecast.", calls=calls),
        *results,
        reply("I have the forecast.", answer),
    ]
    return Exchange(ask(question + "?", *turns), tools=["get_weather"])


def write(rng: Random) -> Exchange:
    path, text = rng.choice(FILES), phrase(rng, 10)
    call = reply(
        "I write the file.",
        calls=[{"name": "write_file", "arguments": {"path": path, "text": text}}],
    )
    turns = [call, {"role": "tool", "content": "ok"}, reply("It is written.", f"Saved {path}.")]
    return Exchange(ask(f"Write to {path}: {text}", *turns), tools=["write_file"])


def clock(rng: Random) -> Exchange:
    hour = f"{rng.randint(1, 9)} pm"
    call = reply("I need the clock.", "Let me look.", [{"name": "get_time", "arguments": {}}])
    turns = [call, {"role": "tool", "content": hour}, reply("I have the time.", f"It is {hour}.")]
    return Exchange(ask("What time is it?", *turns), tools=["get_time"])


def look(rng: Random) -> Exchange:
    left, right = rng.choices(sorted(COLOURS), k=2)
    width, height = rng.choice([(64, 64), (128, 64), (64, 128), (128, 96), (128, 128), (96, 128)])
    tints = [
        tuple(max(0, min(255, c + rng.randint(-40, 40))) for c in COLOURS[n]) for n in (left, right)
    ]
    image = Image.new("RGB", (width, height), tints[0])
    image.paste(tints[1], (width // 2, 0, width, height))
    parts = [{"type": "image"}, {"type": "text", "text": "What do you see?"}]
    rng.shuffle(parts)
    return Exchange(
        ask(parts, reply("I look at both sides.", f"Left {left}, right {right}.")), image=image
    )


def declare(rng: Random, name: str) -> Json:
    """One tool's schema, in one of the spellings that clients send."""
    function: Json = {"name": name}
    if rng.random() < 0.5:
        function["description"] = rng.choice(
            [None, name.replace("_", " ").capitalize() + ".", sentence(rng)]
        )
    properties = {key: {"type": kind} for key, kind in PARAMETERS[name].items()}
    function["parameters"] = {"type": "object", "properties": properties}
    if rng.random() < 0.5:
        function["parameters"]["required"] = list(properties)[:1]
    if rng.random() < 0.2:
        function["strict"] = rng.choice([False, None])
    return (
        {"type": "function", "function": function}
        if rng.random() < 0.85
        else {"type": "function", **function}
    )


SKILLS: dict[Callable[[Random], Exchange], float] = {
    greet: 0.2, add: 1.5, repeat: 3, count: 0.8, story: 0.7, recall: 3,
    weather: 2.5, write: 1.5, clock: 0.4, look: 1.2,
}  # fmt: skip


def converse(
    rng: Random, skill: Callable[[Random], Exchange], clutter: float
) -> tuple[Exchange, list[Json]]:
    """A skill's exchange after earlier turns and filler text, with its declared tools.

    `clutter`, from 0 to 1, sets how much of both there is.
    """
    exchange = skill(rng)
    names = set(exchange.tools)
    if exchange.tools and rng.random() < 0.1:
        names, exchange.messages[1:] = (
            set(),
            [reply("No tool is given.", "I have no tool for that.")],
        )
    elif rng.random() < 0.3 * clutter:
        names |= set(rng.sample(sorted(PARAMETERS), rng.randint(1, 3)))
    while rng.random() < 0.35 * clutter:
        earlier = rng.choice(
            [greet, add, repeat, story, *([weather] if "get_weather" in names else [])]
        )
        exchange.messages[:0] = earlier(rng).messages
    lines = exchange.system.splitlines()
    if rng.random() < 0.3 * clutter:
        for _ in range(int(rng.random() ** 3 * 120 * clutter)):
            lines.insert(rng.randint(0, len(lines)), sentence(rng))
    if rng.random() < 0.4 * clutter:
        lines.insert(0, f"The time is {rng.randint(10, 23)}:{rng.randint(10, 59)}.")
    if rng.random() < 0.3:
        lines.insert(0, rng.choice(PERSONAS))
    if lines:
        exchange.messages.insert(0, {"role": "system", "content": "\n".join(lines)})
    return exchange, [declare(rng, name) for name in rng.sample(sorted(names), len(names))]
