"""Varied JSON schemas, each with valid instances whose keys are in the schema's order."""

import datetime
import decimal
import enum
import ipaddress
import uuid
from typing import Annotated, Any, Literal

from pydantic import AnyUrl, BaseModel, Field, TypeAdapter


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Tree(BaseModel):
    value: int
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str | None = None


class Order(BaseModel):
    id: uuid.UUID
    placed: datetime.datetime
    colour: Colour
    note: str = Field(default="", max_length=12)
    price: float = Field(gt=0, lt=1000)


PLACED = datetime.datetime(2024, 2, 29, 23, 59, 1, tzinfo=datetime.UTC)
PYDANTIC = [
    (Tree, Tree(value=1, children=[Tree(value=-2, children=[Tree(value=3)])])),
    (Annotated[Cat | Dog, Field(discriminator="kind")], Cat(lives=9), Dog()),
    (Order, Order(id=uuid.UUID(int=2**100), placed=PLACED, colour=Colour.GREEN, price=0.05)),
    (list[Colour], [], [Colour.RED, Colour.GREEN]),
    (dict[str, int], {}, {"a": 1, 'b"': 2}),
    (dict[Colour, bool], {Colour.GREEN: True}),
    (dict[Annotated[str, Field(pattern="^x_")], float], {"x_1": 1e-07}),
    (tuple[int, str, bool], (1, "two", False)),
    (int | str | None, 7, "7", None),
    (decimal.Decimal, decimal.Decimal("-12.50")),
    (Annotated[decimal.Decimal, Field(max_digits=5, decimal_places=2)], decimal.Decimal("123.45")),
    (datetime.date, datetime.date(2000, 2, 29), datetime.date(1999, 12, 31)),
    (datetime.timedelta, datetime.timedelta(days=3, hours=4)),
    (AnyUrl, AnyUrl("https://example.org:8080/a/b?c=d%20e#f")),
    (ipaddress.IPv4Address, ipaddress.IPv4Address("192.0.2.255")),
    (ipaddress.IPv6Address, ipaddress.IPv6Address("2001:db8::1")),
    (Literal[1, "one", None, True], 1, "one", None, True),
]


def from_pydantic(annotation: Any, *values: Any) -> tuple[Any, list[Any]]:
    adapter = TypeAdapter(annotation)
    return adapter.json_schema(), [adapter.dump_python(value, mode="json") for value in values]


def string(**keywords: Any) -> Any:
    return {"type": "string", **keywords}


def integer(**keywords: Any) -> Any:
    return {"type": "integer", **keywords}


def array(items: Any, **keywords: Any) -> Any:
    return {"type": "array", "items": items, **keywords}


def closed(**properties: Any) -> Any:
    """An object as Zod and OpenAI's strict mode write it."""
    keywords = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **keywords}


EMAIL = r"^(?!\.)(?!.*\.\.)[A-Za-z0-9_'+\-.]*[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9-]*\.)+[a-z]{2,}$"
SAFE = 2**53 - 1
SUM = closed(op={"enum": ["+", "*"]}, left={"$ref": "#"}, right={"$ref": "#"})

WRITTEN = [
    ({}, [{"a": [1, {"b": None}], "c": "d"}, -0.5, "x", []]),
    ({"type": "object"}, [{}, {"any": {"thing": [True]}}]),
    ({"type": "boolean"}, [True, False]),
    ({"type": "number"}, [0, -1.5e-30, 1e100, 12345678901234567890]),
    (string(), ["", 'a "quoted" \\ line\nbreak\t\x01', "é 日本語 🦊", "<b>tag</b>"]),
    (string(minLength=3, maxLength=5), ["abc", "🦊🦊🦊🦊🦊", 'a\n\\"é']),
    (string(maxLength=300), ["The river rose. " * 18]),
    (string(pattern=r"^[A-Z]{2}-\d{3,5}$"), ["AB-123", "ZZ-00000"]),
    (string(pattern="^(yes|no)( please)?$"), ["no", "yes please"]),
    (string(pattern="a.c", maxLength=6), ["abc", 'xa"cyz']),
    (string(pattern=r"^\S+ [^,\s]+$", minLength=4), ["é\\ 日本"]),
    (string(pattern=r"^(?=.*\d)(?=.*[A-Z])\w{4,8}$"), ["ab1C", "Z______9"]),
    (string(format="email", pattern=EMAIL), ["first.last+tag@mail.example.org"]),
    (string(format="time"), ["23:59:59.25+05:30"]),
    (string(format="hostname"), ["localhost", "a-b.example.org"]),
    (integer(minimum=-SAFE, maximum=SAFE), [-SAFE, 0, SAFE]),
    (integer(exclusiveMinimum=97, exclusiveMaximum=1003), [98, 100, 999, 1002]),
    (integer(minimum=-50, maximum=-5, multipleOf=7), [-49, -7]),
    ({"type": "number", "minimum": -1.25, "exclusiveMaximum": 0.003}, [-1.25, -1, 0, 0.0029]),
    ({"type": ["number", "null"], "minimum": 0, "maximum": 1}, [0.0, 1.0, 0.333, None]),
    ({"const": {"a": [1, "b"], "c": {}}}, [{"a": [1, "b"], "c": {}}]),
    (string(enum=["a", "ab", "abc\n", 3], minLength=2), ["ab", "abc\n"]),
    (array(integer(), minItems=2, maxItems=4), [[1, 2], [1, 2, 3, 4]]),
    (array(array({"type": "boolean"}, maxItems=2), minItems=1), [[[]], [[True, False], []]]),
    (array(string(), prefixItems=[integer(), {"type": "null"}]), [[], [1], [1, None, "a", "b"]]),
    (
        closed(user=closed(name=string(), tags=array(string()))),
        [{"user": {"name": "", "tags": []}}],
    ),
    ({"properties": {key: integer() for key in "abcd"}}, [{}, {"b": 1, "d": 2}, {"d": 0}]),
    (
        closed(id=integer()) | {"additionalProperties": string(), "maxProperties": 3},
        [{"id": 1}, {"id": 1, "i": "x", "id2": "y"}],
    ),
    (
        {"type": "object", "propertyNames": {"pattern": "^[a-z]{1,3}$"}, "minProperties": 1},
        [{"abc": 1}],
    ),
    (
        {"anyOf": [integer(), SUM]},
        [{"op": "+", "left": 1, "right": {"op": "*", "left": 2, "right": 3}}],
    ),
    (
        {"anyOf": [closed(a=integer(), b=string()), closed(a=integer(), c={"type": "null"})]},
        [{"a": 1, "b": "x"}, {"a": 1, "c": None}],
    ),
    (
        {"oneOf": [closed(t={"const": 1}, x=string()), closed(t={"const": 2}), array(integer())]},
        [{"t": 1, "x": ""}, {"t": 2}, [3]],
    ),
    (
        {
            "definitions": {"a/b": {"properties": {"n": integer(minimum=5)}, "required": ["n"]}},
            "allOf": [{"$ref": "#/definitions/a~1b"}, {"properties": {"n": {"maximum": 7}}}],
        },
        [{"n": 5}, {"n": 7}],
    ),
]

SCHEMAS = [from_pydantic(*case) for case in PYDANTIC] + WRITTEN
