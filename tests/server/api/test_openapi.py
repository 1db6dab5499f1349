"""Holds /openapi.json to the table of routes, the fields that are read, and real exchanges."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator
from serving import HELLO, Server, servable
from test_responses_items import OSLO, WEATHER
from test_tool_choice import nested
from tokenizers import Tokenizer

SERVER = Path(__file__).parents[3] / "server"
FOLDERS = ["api", "chat", "openai", "anthropic", "responses", "llama", "router"]
ROUTES = {
    (method, path.replace(":path", "")): kind
    for method, path, kind in re.findall(
        r'\{"([A-Z]+)", "(/[^"]*)", ROUTE_(\w+),', (SERVER / "router/router.c").read_text()
    )
}

SCORED = {"max_tokens": 2, "return_token_ids": True, "return_progress": True}
CHAT = {"messages": [OSLO], "tools": [nested(WEATHER)], "temperature": 0}
COMPLETION = {"prompt": "Hi", "echo": True, "logprobs": 1, **SCORED}
MESSAGES = {"messages": [OSLO], "thinking": {"type": "adaptive"}, "temperature": 0}
MESSAGES["tools"] = [{"name": WEATHER["name"], "input_schema": WEATHER["parameters"]}]
RESPONSES = {"input": [OSLO], "tools": [WEATHER], "temperature": 0}
LLAMA = {"prompt": "Hi", "n_predict": 2, "n_probs": 1, "return_progress": True}
BODIES = {
    "/v1/chat/completions": [
        CHAT | {"stream_options": {"include_usage": True}},
        {"messages": HELLO, "logprobs": True, "top_logprobs": 1, **SCORED},
    ],
    "/v1/completions": [COMPLETION],
    "/invocations": [COMPLETION, {"messages": HELLO, "max_tokens": 1}],
    "/v1/messages": [MESSAGES],
    "/v1/messages/count_tokens": [MESSAGES],
    "/v1/responses": [RESPONSES, {"input": "Hi", "top_logprobs": 1, "enable_thinking": False}],
    "/v1/responses/input_tokens": [RESPONSES],
    "/v1/chat/completions/render": [CHAT],
    "/apply-template": [CHAT],
    "/tokenize": [
        {"messages": HELLO},
        {"prompt": "Hi", "return_token_strs": True},
        {"content": "Hi", "with_pieces": True},
    ],
    "/detokenize": [{"tokens": [1]}],
    "/completion": [LLAMA],
    "/completions": [LLAMA | {"n_cmpl": 2}],
    "/infill": [LLAMA | {"input_prefix": "a", "input_suffix": "b"}],
}


@pytest.fixture(scope="module")
def own(tessera, miniature, tmp_path_factory):
    """The miniature, with tokens for /infill. One of the routes empties its cache."""
    model = servable(miniature, tmp_path_factory.mktemp("openapi"))
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.add_special_tokens([f"<|fim_{part}|>" for part in ["prefix", "suffix", "middle"]])
    tokenizer.save(str(model / "tokenizer.json"))
    flags = ["--root-path", "/llm/", "--served-model-name", "org/mini", "--max-model-len", "1K"]
    with Server(tessera, "serve", model, *flags, "--api-key", "key") as server:
        yield server


@pytest.fixture(scope="module")
def document(own):
    return own.request("GET", "/llm/openapi.json").json()


def closed(schema):
    """So that a member which the document lacks is an error. allOf's parts stay open."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: value if key == "allOf" else closed(value) for key, value in schema.items()}
    return result | {"unevaluatedProperties": False} if "$ref" in schema else result


def check(document, described, value):
    schema = closed(described["schema"]) | {"components": closed(document["components"])}
    Draft202012Validator(schema).validate(value)


def test_it_is_valid_and_knows_where_it_is_served(document, own, server):
    OpenAPIV31SpecValidator(document).validate()
    assert document["servers"] == [{"url": "/llm"}]
    assert server.request("GET", "/openapi.json").json()["servers"] == [{"url": "/"}]
    assert document["info"]["version"] == own.request("GET", "/version").json()["version"]


def test_it_has_the_routes_of_the_table_and_their_guards(document):
    guarded = {
        (method.upper(), path): operation.get("security") != []
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    assert guarded == {route: kind not in ("PROBE", "MONITOR") for route, kind in ROUTES.items()}


def test_it_has_every_field_that_is_read(document):
    source = "".join(path.read_text() for name in FOLDERS for path in SERVER.glob(f"{name}/*.c"))
    reader = r"(?:field|chat_read)_\w+\(\s*call(?:,\s*[\w>-]+)?|\((?:call->)?body"
    read = set(re.findall(rf'(?:{reader}),\s*"(\w+)"', source))
    for names in re.findall(r"\*const (?:unsupported\w*|stateful)\[] =[^;]+", source):
        read |= set(re.findall(r'"(\w+)"', names))
    assert len(read) > 100
    schemas = document["components"]["schemas"].values()
    assert read - {name for schema in schemas for name in schema.get("properties", ())} == set()


def check_exchange(own, document, method, path, url, body):
    operation = document["paths"][path][method.lower()]
    if body:
        check(document, operation["requestBody"]["content"]["application/json"], body)
    response = own.request(method, url, body, {"X-Api-Key": "key"})
    assert response.status == 200, response.body
    kind, text = response.headers.get_content_type(), response.body.decode()
    if kind == "text/event-stream":
        values = [json.loads(data) for data in re.findall(r"^data: (\{.*)", text, re.MULTILINE)]
    else:
        values = [json.loads(text) if kind == "application/json" else text]
    assert values
    for value in values:
        check(document, operation["responses"]["200"]["content"][kind], value)


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_real_exchanges_fit_it(own, document, method, path):
    stored = None
    if "{response_id}" in path:
        api = own.client.with_options(api_key="key").responses
        stored = api.create(model="org/mini", input="Hi", max_output_tokens=2).id
    url = "/llm" + path.format(response_id=stored, model="org/mini")
    operation = document["paths"][path][method.lower()]
    for body in BODIES[path] if "requestBody" in operation else [None]:
        check_exchange(own, document, method, path, url, body)
        if "text/event-stream" in operation["responses"]["200"]["content"]:
            check_exchange(own, document, method, path, url, body | {"stream": True})
    if operation.get("security") != []:
        refusal = own.request(method, url)
        assert refusal.status == 401
        error = document["components"]["responses"]["Error"]["content"]["application/json"]
        check(document, error, refusal.json())
