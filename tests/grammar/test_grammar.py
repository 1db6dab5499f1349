"""The schema compiler and its masks, against the jsonschema package and Python's own re."""

import itertools
import json
import random
import re
import subprocess
from decimal import Decimal

import pytest
from jsonschema import Draft202012Validator
from schemas import SCHEMAS, array, closed, integer, string


@pytest.fixture
def follow(build_dir, miniature, tmp_path):
    """For each case, the texts that it accepts, or its error."""

    def run(cases, model=miniature):
        path = tmp_path / "cases.json"
        path.write_text(json.dumps(cases))
        command = [build_dir / "tests/grammar/follow", model, path]
        lines = subprocess.check_output(command, text=True).splitlines()
        return [
            list(itertools.compress(case["texts"], map(int, line))) if line.isdigit() else line
            for case, line in zip(cases, lines, strict=True)
        ]

    return run


def layouts(value):
    styles = [{}, {"indent": 2}, {"separators": (",", ":")}]
    return sorted({json.dumps(value, ensure_ascii=False, **style) for style in styles})


@pytest.mark.parametrize("vocabulary", ["miniature", "qwen_data"])
def test_valid_instances_are_accepted_token_by_token(follow, request, vocabulary):
    assert len(SCHEMAS) == 50
    for schema, values in SCHEMAS:
        assert all(map(Draft202012Validator(schema).is_valid, values)), schema
    cases = [
        {"schema": schema, "texts": [text for value in values for text in layouts(value)]}
        for schema, values in SCHEMAS
    ]
    model = request.getfixturevalue(vocabulary) / ("tokenizer" if "qwen" in vocabulary else "")
    assert follow(cases, model) == [case["texts"] for case in cases]


def test_whatever_is_accepted_is_valid(follow):
    """Each schema gets the others' instances, and its own with a character changed."""
    dice = random.Random(1)
    everything = [json.dumps(value) for _, values in SCHEMAS for value in values]
    cases = []
    for schema, values in SCHEMAS:
        texts = everything.copy()
        for text in dice.choices([json.dumps(value) for value in values], k=60):
            at = dice.randrange(len(text))
            other = dice.choice(["", *'019a-.,:"\\{}[] '])
            texts.append(text[:at] + other + text[at + dice.randrange(2) :])
        cases.append({"schema": schema, "texts": [text for text in texts if len(text) < 100]})
    for case, accepted in zip(cases, follow(cases), strict=True):
        for text in accepted:
            Draft202012Validator(case["schema"]).validate(json.loads(text))


def test_bounds_are_exact(follow):
    bounds = [-120, -10, -1.5, -0.05, 0, 0.05, 1, 9.99, 10, 100.5]
    texts = [str(n) for n in range(-130, 131)] + [f"{n / 100:.2f}" for n in range(-160, 1010, 3)]
    texts += ["-1.5", "-0.05", "0.05", "0.050", "0.0", "9.99", "10.0", "100.5", "100.500001"]
    sides = {
        "minimum": Decimal.__ge__,
        "exclusiveMinimum": Decimal.__gt__,
        "maximum": Decimal.__le__,
        "exclusiveMaximum": Decimal.__lt__,
    }
    pairs = list(itertools.product(sides, bounds))
    cases = [{"schema": {"type": "number", side: bound}, "texts": texts} for side, bound in pairs]
    assert follow(cases) == [
        [text for text in texts if sides[side](Decimal(text), Decimal(str(bound)))]
        for side, bound in pairs
    ]


def test_patterns_match_as_in_python(follow):
    patterns = ["a", "^a|b$", "^(a|b1)*$", "^a{2}b?", "[^a]{2,}", r"^\d*é", "(?=.*1)^[ab1]+$"]
    patterns += ["^(?!a$)..?$", r'^["-\\]+?$', "(^a)?b", "^(?:a$|b)1?", r"\W\w", "^[1-]{,2}$"]
    words = ["".join(each) for n in range(4) for each in itertools.product('ab1"-é', repeat=n)]
    texts = [json.dumps(word, ensure_ascii=False) for word in words]
    cases = [{"schema": string(pattern=pattern), "texts": texts} for pattern in patterns]
    cases += [{"regex": pattern, "texts": words} for pattern in patterns]
    searched = [[t for t in texts if re.search(p, json.loads(t), re.ASCII)] for p in patterns]
    whole = [[word for word in words if re.fullmatch(p, word, re.ASCII)] for p in patterns]
    assert follow(cases) == searched + whole
    letters = {"regex": r"\p{Lu}\p{L}+", "texts": ["Éa", "Ж日本", "éa", "A1"]}
    assert follow([letters]) == [["Éa", "Ж日本"]]


def test_escapes_and_white_space(follow):
    good = [r'["\u00e9\/"]', r'["\ud83e\udd8ab"]', "[\n" + " " * 40 + '"a"\r\n]']
    bad = [r'["\ud83e"]', r'["\u00e9bc"]', '["\n"]', '[\n\n"a"]', "[\n" + " " * 41 + "]", " []"]
    assert follow([{"schema": array(string(maxLength=2)), "texts": good + bad}]) == [good]


def call(*blocks):
    inside = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in blocks)
    return f"<tool_call>\n<function=f>\n{inside}</function>\n</tool_call>"


def test_calls_take_their_parameters_in_any_order(follow):
    either = {"anyOf": [string(), integer(maximum=5)]}
    schema = closed(text=string(maxLength=20), on={"type": "boolean"}, n=either, l=array(string()))
    tools = [{"function": {"name": "f", "parameters": schema | {"required": ["text", "on"]}}}]
    text, on = ("text", 'a "<b>"\n\\'), ("on", "True")
    good = [call(text, on), call(("l", '["x"]'), ("on", "false"), ("n", "9 lives"), text)]
    good.append(call(on, ("text", "")) + "\n" + call(on, ("n", 5), text))
    bad = [call(text), call(text, on, on), call(text, on, ("x", 1)), call(text, on, ("n", 6))]
    bad += [call(on, ("text", "a" * 21)), call(on, ("text", "\n</function>")), "Hello"]
    bad += [call(text, on, ("l", '["</parameter>"]')), call(text, on).replace("=f", "=g")]
    assert follow([{"tools": tools, "texts": good + bad}]) == [good]


def test_what_cannot_be_enforced_is_named(follow):
    doubling = {f"d{n}": {"anyOf": [integer(minimum=n), integer(maximum=n)] * 4} for n in range(9)}
    chain = {f"d{n}": array({"$ref": f"#/$defs/d{n + 1}"}) for n in range(300)}
    refused = [
        ('"uniqueItems"', array(integer(), uniqueItems=True)),
        ('"contains"', array({}, contains=integer())),
        ('"not"', closed(a={"not": integer()})),
        ('"if"', {"if": integer(), "then": {"minimum": 1}}),
        ('"dependentRequired"', {"dependentRequired": {"a": ["b"]}}),
        ('"oneOf"', {"oneOf": [integer(), {"type": "number"}]}),
        ('"oneOf"', {"oneOf": [{"properties": {"k": {"const": n}}} for n in range(2)]}),
        ('"multipleOf"', {"multipleOf": 0.01}),
        ('"minProperties"', {"minProperties": 2}),
        ('"format" "colour"', string(format="colour")),
        ('"pattern" .* back reference', string(pattern=r"(a)\1")),
        ('"pattern" .* not closed', string(pattern="(a")),
        ('"type" "text"', {"type": "text"}),
        ('"minLength"', string(minLength=-1)),
        (r'"\$ref"', {"$ref": "other.json"}),
        ("nothing .* satisfies", integer(minimum=3, maximum=2)),
        ("nothing .* satisfies", string(pattern="^a{5}$", maxLength=4)),
        ("nothing .* satisfies", closed(next={"$ref": "#"})),
        ("too complex", {"allOf": list(doubling.values())}),
        ("levels deep", {"$defs": chain, "$ref": "#/$defs/d0"}),
    ]
    errors = follow([{"schema": schema, "texts": ["1"]} for _, schema in refused])
    for (words, _), error in zip(refused, errors, strict=True):
        assert re.search(f"{words}.*; ", error)
