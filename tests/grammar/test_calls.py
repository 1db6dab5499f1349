"""Random walks through the grammar of calls, read by the reply parser and checked by jsonschema."""

import json
import subprocess
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from jsonschema import Draft202012Validator
from schemas import SCHEMAS, array, closed, integer, string

# What a model writes, and what could be taken for it.
PHRASES = [
    *["\n</parameter>\n", "</parameter>\n", "</function>\n</tool_call>", '"', "]", "}", ", "] * 2,
    *["\n", "\n\n", " ", "\r\n", "</", "<", ">", "\n</", "parameter", "function", "tool_call"],
    *["</parameter", "<parameter=a>\n", "\n<parameter=n>\n", "\n</function>", "<function=f>\n"],
    *["\n</function_invocation>", "\n</param>", "\n</div>", "\n</tool_call>", "<tool_call>"],
    *["<|tool_call|>", "<think>", "</think>\n\n", "```", "\n```\n", "`", "~~~\n", "\\", "'"],
    *["null", "None", "none", "true", "False", "0", "5", ".5", "-", "[]", "{}", '"a"', "@a.org"],
]
NULL = {"type": "null"}
AWKWARD = [
    string(maxLength=20),
    string(minLength=1),
    string(pattern="^[^a]*$", maxLength=14),
    string(minLength=30, maxLength=40),
    {"enum": ["", "none", "1", "\n", " true "]},
    string(enum=["none", "low"], nullable=True),
    {"anyOf": [string(maxLength=5), NULL]},
    {"anyOf": [string(maxLength=5), integer(minimum=10), array(integer(), minItems=1)]},
    {"type": ["string", "boolean", "object"], "required": ["k"], "maxLength": 5},
    {"type": "number", "minimum": 5, "multipleOf": 0.5},
    {"type": "number", "exclusiveMinimum": -1, "maximum": 1, "multipleOf": 0.01},
    {"type": "number", "allOf": [{"multipleOf": 0.125}, {"multipleOf": 0.3}], "maximum": 100},
    integer(multipleOf=2.5),
    {"type": "number", "multipleOf": 86400},
    array({"enum": ["a", "ab", 1, 1.0, None]}, uniqueItems=True, minItems=2, maxItems=3),
]
WHOLE = [
    {"anyOf": [closed(a=string(maxLength=4), n=integer()), closed(a=NULL, b=integer())]},
    {"anyOf": [closed(a=integer(minimum=100)), {}], "additionalProperties": string(maxLength=2)},
]


def as_parameters(schema):
    """A reference points from the root, so a schema that has one must be that."""
    if '"$ref"' not in json.dumps(schema):
        return closed(a=schema, n=integer(minimum=1, maximum=3)) | {"required": ["a"]}
    return schema if "properties" in schema else None


@pytest.fixture
def walk(build_dir, tmp_path):
    """For each schema, the replies that ended in time, each as its text and its calls."""

    def run(schemas, syntax, count, strict=True, auto=False):
        shared = {"syntax": syntax, "auto": auto, "count": count, "phrases": PHRASES}
        functions = [{"name": "f", "parameters": each, "strict": strict} for each in schemas]
        cases = [
            {"tools": [{"function": function}], "seed": seed, **shared}
            for seed, function in enumerate(functions)
        ]
        (tmp_path / "cases.json").write_text(json.dumps(cases))
        output = subprocess.check_output(
            [build_dir / "tests/grammar/walk", tmp_path / "cases.json"]
        )
        results = []
        for replies in map(json.loads, output.splitlines()):
            assert isinstance(replies, list), replies
            results.append([(text, calls.split("\f")[1:], ok) for text, calls, ok in replies])
        return results

    return run


def exactly(text):
    """In binary, 0.07 is no multiple of 0.01."""
    return json.loads(text, parse_float=Decimal)


@pytest.mark.parametrize("syntax", ["qwen3_coder", "hermes", "granite"])
@pytest.mark.parametrize(("strict", "auto"), [(False, False), (True, False), (True, True)])
def test_whatever_can_be_written_is_read_as_a_valid_call(walk, syntax, strict, auto):
    values = AWKWARD + [schema for schema, _ in SCHEMAS]
    schemas = [*filter(None, map(as_parameters, values)), *WHOLE]
    checked = 0
    for schema, replies in zip(schemas, walk(schemas, syntax, 20, strict, auto), strict=True):
        checker = Draft202012Validator.FORMAT_CHECKER
        validator = Draft202012Validator(exactly(json.dumps(schema)), format_checker=checker)
        for text, calls, awaits_tools in replies:
            assert calls or auto, text
            assert awaits_tools == bool(calls), text
            for arguments in calls:
                assert validator.is_valid(exactly(arguments)), (schema, text, arguments)
                assert syntax != "qwen3_coder" or "</parameter" not in arguments, text
            checked += len(calls)
    assert checked > 3 * len(schemas)


ANNOTATIONS = [
    *[pydantic.UUID1, pydantic.UUID3, pydantic.UUID5, pydantic.UUID7, pydantic.IPvAnyInterface],
    *[pydantic.Base64UrlBytes, pydantic.AnyUrl, set[Literal["a", "b", "c"]]],
    Annotated[float, pydantic.Field(ge=5, le=1000, multiple_of=0.25)],
]


@pytest.mark.parametrize("syntax", ["qwen3_coder", "hermes"])
def test_pydantic_takes_what_its_schemas_allow(walk, syntax):
    models = [pydantic.create_model("Arguments", a=each) for each in ANNOTATIONS]
    schemas = [model.model_json_schema() for model in models]
    for model, replies in zip(models, walk(schemas, syntax, 10), strict=True):
        assert replies
        for _, calls, _ in replies:
            for arguments in calls:
                model.model_validate_json(arguments)
