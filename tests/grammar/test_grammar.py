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


@pytest.fixture(params=["miniature", "qwen_data"])
def vocabulary(request):
    return request.getfixturevalue(request.param) / ("tokenizer" if "qwen" in request.param else "")


@pytest.mark.parametrize("stingy", [False, True])
def test_valid_instances_are_accepted_token_by_token(follow, vocabulary, stingy):
    assert len(SCHEMAS) == 50
    for schema, values in SCHEMAS:
        assert all(map(Draft202012Validator(schema).is_valid, values)), schema
    cases = [
        {"schema": schema, "texts": [text for value in values for text in layouts(value)]}
        for schema, values in SCHEMAS
    ]
    accepted = follow([case | {"stingy": stingy} for case in cases], vocabulary)
    assert accepted == [case["texts"] for case in cases]


def test_costly_masks_are_found_in_the_end(follow, vocabulary):
    words = "Élan vital of the 日本 river"
    cities = [f"{a}{b}{n}" for a in "abcdefghijKLMNOPQRST" for b in "aeiou" for n in range(200)]
    strings = [string(pattern=r"^[\p{L} ]+$", maxLength=200), string(pattern="^[^,]{1,50}$")]
    strings += [string(pattern="river", minLength=20, maxLength=100), {"enum": [*cities, words]}]
    cases = [{"schema": each, "texts": [json.dumps(words, ensure_ascii=False)]} for each in strings]
    cases += [
        {"tools": function(closed(a=each)), "texts": [call(("a", words))]} for each in strings
    ]
    for least in (50, 150, 400):
        text, schema = words * (least // 20), string(pattern="river", minLength=least)
        cases.append({"schema": schema, "texts": [json.dumps(text, ensure_ascii=False)]})
        cases.append({"tools": function(closed(a=schema)), "texts": [call(("a", text))]})
    assert follow(cases, vocabulary) == [case["texts"] for case in cases]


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


def test_multiples_are_exact(follow):
    texts = [str(n) for n in [*range(-30, 130), 1024, 3600, 7200, 36000, 3601, 10**6]]
    texts += [f"{n / 1000:.{places}f}" for n in range(0, 8000, 25) for places in (1, 3)] + ["-7.5"]
    divisors = [0.01, 0.05, 0.125, 0.3, 0.5, 1, 2.5, 10, 1024, 3600, 1e6]
    cases = [{"schema": {"type": "number", "multipleOf": d}, "texts": texts} for d in divisors]
    expected = [[t for t in texts if Decimal(t) % Decimal(str(d)) == 0] for d in divisors]
    assert follow(cases) == expected


def test_listed_items_can_be_unique(follow):
    schema = array({"enum": ["a", "ab", 1, 12]}, uniqueItems=True, minItems=2, maxItems=3)
    lists = [each for n in range(5) for each in itertools.product(["a", "ab", 1, 12], repeat=n)]
    texts = [json.dumps(each) for each in lists]
    valid = [text for text in texts if Draft202012Validator(schema).is_valid(json.loads(text))]
    assert follow([{"schema": schema, "texts": texts}]) == [valid]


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


def function(parameters, name="f", **members):
    return [{"function": {"name": name, "parameters": parameters, **members}}]


def test_calls_take_their_parameters_in_any_order(follow):
    either = {"anyOf": [string(), integer(maximum=5)]}
    schema = closed(text=string(maxLength=20), on={"type": "boolean"}, n=either, l=array(string()))
    tools = function(schema | {"required": ["text", "on"]})
    text, on = ("text", 'a "<b>"\n\\'), ("on", "True")
    good = [call(text, on), call(("l", '["x"]'), ("on", "false"), ("n", "9 lives"), text)]
    good.append(call(on, ("text", "")) + "\n" + call(on, ("n", 5), text))
    bad = [call(text), call(text, on, on), call(text, on, ("x", 1)), call(text, on, ("n", 6))]
    bad += [call(on, ("text", "a" * 21)), call(on, ("text", "\n</function>")), "Hello"]
    bad += [call(text, on, ("l", '["</parameter>"]')), call(text, on).replace("=f", "=g")]
    assert follow([{"tools": tools, "texts": good + bad}]) == [good]


def test_an_empty_value_needs_no_line_of_its_own(follow):
    schemas = [string(), string(maxLength=20), {"enum": ["", "a"]}, string(minLength=1), integer()]
    texts = [call(("a", "")), call(("a", "")).replace("\n\n", "\n")]
    cases = [{"tools": function(closed(a=each)), "texts": texts} for each in schemas]
    assert follow(cases) == [texts] * 3 + [[]] * 2


def test_a_strict_tool_may_ask_for_a_long_string(follow):
    tools = function(closed(a={"anyOf": [string(minLength=5000), {"type": "null"}]}), strict=True)
    texts = [call(("a", "word " * 1000)), call(("a", "word " * 999))]
    assert follow([{"tools": tools, "texts": texts}]) == [texts[:1]]


def test_a_pattern_wins_over_a_format_that_it_contradicts(follow):
    schemas = [string(format="time", pattern=each) for each in (r"^\d\d:\d\d$", "^12")]
    texts = ['"12:30"', '"12:30:00Z"', '"13:30:00Z"']
    assert follow([{"schema": each, "texts": texts} for each in schemas]) == [texts[:1], texts[1:2]]


def test_a_value_holds_no_markup_of_a_call(follow):
    good = ["<div>\n</div>", "a <tool_call> tag", "</", "a\n"]
    bad = ["</parameter", "a</parameter b", "a\n</function_call>", "</tool_call>", "\n<function=f>"]
    texts = [call(("a", value)) for value in good + bad]
    assert follow([{"tools": function(closed(a=string())), "texts": texts}]) == [texts[: len(good)]]


# A keyword that cannot be enforced, and a schema with it. Then a value that breaks that keyword
# alone, and one that breaks another.
LAPSES = [
    ("uniqueItems", array(integer(), uniqueItems=True, maxItems=2), [1, 1], [1, 2, 3]),
    ("multipleOf", {"type": "number", "multipleOf": 0.12345, "minimum": 5}, 6, 3),
    ("format", string(format="colour", maxLength=3), "red", "green"),
    ("oneOf", {"oneOf": [integer(maximum=1), {"type": "number", "maximum": 2}]}, 1, 3),
    ("pattern", string(pattern=r"\bword\b", maxLength=5), "other", "a word"),
    ("required", closed(k=integer()) | {"required": True}, {}, {"k": "x"}),
    ("not", integer(minimum=1, **{"not": {"const": 2}}), 2, 0),
    ("contains", closed(k=array({}, contains=integer())), {"k": []}, {}),
    ("$ref", string(maxLength=2, **{"$ref": "other.json"}), "ab", "abc"),
    ("maxProperties", closed(k=integer()) | {"maxProperties": 0}, {"k": 1}, {"k": None}),
    ("minLength", string(minLength=-1, enum=["a"]), "a", "b"),
]


def xml_text(a, n):
    return call(("a", a if isinstance(a, str) else json.dumps(a)), ("n", n))


def hermes_text(a, n):
    return hermes(body(json.dumps({"a": a, "n": n})))


@pytest.mark.parametrize(("syntax", "write"), [("qwen3_coder", xml_text), ("hermes", hermes_text)])
def test_a_keyword_that_cannot_be_enforced_spares_the_others(follow, syntax, write):
    costly = string(minLength=100_000, pattern="^[a-z]+$")
    lapses = [lapse[1:] for lapse in LAPSES] + [(costly, "short", "Short")]
    lapses += [({"type": "float", "maximum": 1}, 0.5, 1.5), (integer(minimum=3, maximum=2), 1, [])]
    whole = {"if": {}, "dependentRequired": {}}
    cases = [
        {
            "syntax": syntax,
            "tools": function(closed(a=schema, n=integer(maximum=5)) | whole) + function({}, "g"),
            "texts": [write(good, 5), write(good, 6), write(bad, 5)],
        }
        for schema, good, bad in lapses
    ]
    assert follow(cases) == [case["texts"][:1] for case in cases]


@pytest.mark.parametrize("syntax", ["qwen3_coder", "hermes", "granite"])
@pytest.mark.parametrize("auto", [False, True])
def test_a_strict_tool_that_cannot_be_enforced_is_refused(follow, syntax, auto):
    path = re.escape("parameters.properties.a")
    refused = [(f'{path}.*"{re.escape(k)}"', closed(a=each)) for k, each, *_ in LAPSES]
    refused += [('"if"', {"if": {}}), ("satisfies", closed(a=integer(minimum=3, maximum=2)))]
    cases = [
        {"syntax": syntax, "auto": auto, "tools": function(each, strict=True), "texts": [""]}
        for _, each in refused
    ]
    for (words, _), error in zip(refused, follow(cases), strict=True):
        assert re.search(f'the strict tool "f": .*{words}.*; .*strict to false', error)


def test_a_tool_that_no_call_satisfies_takes_any_parameters(follow):
    wholes = [{"type": "string"}, {"required": ["<"]}]
    cases = [{"tools": function(each), "texts": [call(("x", 1))]} for each in wholes]
    assert follow(cases) == [case["texts"] for case in cases]


def test_many_costly_parameters_do_not_fail_a_tool(follow):
    costly = {f"p{n}": string(minLength=2000 + n, pattern="a") for n in range(100)}
    case = {"tools": function(closed(**costly)), "texts": [call(*((key, "a") for key in costly))]}
    assert follow([case]) == [case["texts"]]


def test_an_untyped_branch_allows_a_string(follow):
    tools = function(closed(a={"anyOf": [{}, {"type": "null"}]}))
    texts = [call(("a", "some text")), call(("a", "None"))]
    assert follow([{"tools": tools, "texts": texts}]) == [texts]


def test_a_schema_may_be_joined_twice(follow):
    twice = {"$defs": {"n": integer()}, "allOf": [{"$ref": "#/$defs/n"}] * 2}
    assert follow([{"schema": twice, "texts": ["1", "[]"]}]) == [["1"]]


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
        ('"multipleOf"', {"multipleOf": 0.12345}),
        ('"minProperties"', {"minProperties": 2}),
        ('"format" "colour"', string(format="colour")),
        ('"pattern" .* back reference', string(pattern=r"(a)\1")),
        ('"pattern" .* not closed', string(pattern="(a")),
        ('"type" "text"', {"type": "text"}),
        ('"minLength"', string(minLength=-1)),
        (r'"\$ref"', {"$ref": "other.json"}),
        (r'"\$ref" .* leads back', {"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        (
            r'"\$ref" .* leads back',
            {"allOf": [{"anyOf": [{"$ref": f"#/allOf/{n}"}]} for n in (1, 0)]},
        ),
        ("nothing .* satisfies", integer(minimum=3, maximum=2)),
        ("nothing .* satisfies", string(pattern="^a{5}$", maxLength=4)),
        ("nothing .* satisfies", closed(next={"$ref": "#"})),
        ("too complex", {"allOf": list(doubling.values())}),
        ("levels deep", {"$defs": chain, "$ref": "#/$defs/d0"}),
    ]
    errors = follow([{"schema": schema, "texts": ["1"]} for _, schema in refused])
    for (words, _), error in zip(refused, errors, strict=True):
        assert re.search(f"{words}.*; ", error)


def hermes(*bodies):
    return "\n".join(f"<tool_call>\n{body}\n</tool_call>" for body in bodies)


def granite(*bodies):
    return f"<|tool_call|>[{', '.join(bodies)}]"


def body(arguments, name="f"):
    """`arguments` is text."""
    return f'{{"name": {json.dumps(name)}, "arguments": {arguments}}}'


json_syntaxes = pytest.mark.parametrize("wrap", [hermes, granite])


def calls_case(wrap, tools, texts, **options):
    return {"syntax": wrap.__name__, "tools": tools, "texts": texts, **options}


@json_syntaxes
def test_json_arguments_are_accepted_just_if_they_are_valid(follow, wrap):
    """Each schema is a parameter's, and gets its own instances and some of the others'."""
    dice = random.Random(1)
    everything = [value for _, values in SCHEMAS for value in values]
    cases, checks = [], []
    for schema, values in SCHEMAS:
        if '"$ref"' in json.dumps(schema):  # it points from the root, and so must be that
            if not all(isinstance(value, dict) for value in values):
                continue
            root, own, others = schema, values, dice.sample(everything, 20)
        else:
            root, own = closed(a=schema), [{"a": value} for value in values]
            others = [{"a": value} for value in dice.sample(everything, 20)]
        meant = {wrap(body(text)): value for value in own + others for text in layouts(value)}
        cases.append(calls_case(wrap, function(root), list(meant)))
        checks.append((Draft202012Validator(root), meant, own))
    for (validator, meant, own), accepted in zip(checks, follow(cases), strict=True):
        assert {wrap(body(text)) for value in own for text in layouts(value)} <= set(accepted)
        assert all(validator.is_valid(meant[text]) for text in accepted)


@json_syntaxes
def test_json_arguments_come_in_any_order(follow, wrap):
    schema = closed(a=integer(), b=string(), c=array(integer())) | {"required": ["b"]}
    members = [("a", 1), ("b", "</tool_call>"), ("c", [2]), ("d", 3)]
    values = [dict(each) for n in range(4) for each in itertools.permutations(members, n)]
    texts = {wrap(body(json.dumps(value))): value for value in values}
    valid = [text for text in texts if Draft202012Validator(schema).is_valid(texts[text])]
    bad = ['{"b": "", "b": ""}', '{, "b": ""}', '{"b": "",}', '{"b": "" "a": 1}', '"{}"']
    case = calls_case(wrap, function(schema), [*texts, *(wrap(body(text)) for text in bad)])
    assert follow([case]) == [valid]


@json_syntaxes
def test_json_calls_follow_the_choice_of_tools(follow, wrap):
    tools = function(closed(n=integer())) + function({}, 'g"')
    tools[0]["function"]["strict"] = True
    f, g, lax = body('{"n": 1}'), body("{}", 'g"'), body('{"x": [{}]}', 'g"')
    one, two = [wrap(f), wrap(g)], [wrap(f, g)]
    free = [wrap(lax), "", "A <tool> [{", "So. " + wrap(f)]
    free += [f, f"[{f}, {lax}]", '{"name": "Bob"}', "So. " + body("{}")]  # bare calls, and prose
    bad = [wrap(body("{}")), wrap(body("{}", "h")), wrap(f)[:-1], wrap(f) + " Done.", call()]
    bad.append((granite if wrap is hermes else hermes)(f).replace("|", ""))
    bad += [body("{}"), "[{'name': 'f'}]", '{"arguments": {}}', '{"name": "\\u0066"}']
    bad.append("</think>\n" + body("{}"))
    texts = one + two + free + bad
    choices = [{"single": True}, {}, {"auto": True}]
    accepted = follow([calls_case(wrap, tools, texts, **choice) for choice in choices])
    assert accepted == [one, one + two, one + two + free]
