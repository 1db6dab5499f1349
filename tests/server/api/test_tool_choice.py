"""allowed_tools, tools where the template has none, and the paths in a schema's errors."""

import json

import jsonschema
import pytest
from serving import HELLO
from test_agent_apis import both_ways, respond
from test_responses_items import OSLO, WEATHER
from test_tool_syntaxes import WITHOUT_CALLS, serve

SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "minimum": 3, "maximum": 9}},
    "required": ["n"],
    "additionalProperties": False,
}
COUNT = {"type": "function", "name": "count", "parameters": SCHEMA}


def nested(tool):
    return {"type": "function", "function": {k: v for k, v in tool.items() if k != "type"}}


def by_chat(server, mode, names):
    listed = [nested({"name": name}) for name in names]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": listed}}
    tools = [nested(WEATHER), nested(COUNT)]
    reply = server.chat([OSLO], tools=tools, tool_choice=choice, max_tokens=150)
    calls = reply.choices[0].message.tool_calls or []
    return {call.function.name for call in calls}, reply.usage.prompt_tokens


def by_responses(server, mode, names):
    listed = [{"type": "function", "name": name} for name in names]
    choice = {"type": "allowed_tools", "mode": mode, "tools": listed}
    tools = [WEATHER, COUNT]
    reply = respond(server, [OSLO], tools=tools, tool_choice=choice, max_output_tokens=150)
    called = {item.name for item in reply.output if item.type == "function_call"}
    return called, reply.usage.input_tokens


@pytest.mark.parametrize("ask", [by_chat, by_responses])
def test_the_model_sees_all_tools_and_calls_only_the_allowed(server, ask):
    size = server.post("/tokenize", messages=[OSLO], tools=[nested(WEATHER), nested(COUNT)])[
        "count"
    ]
    assert ask(server, "auto", ["get_weather", "count"]) == ({"get_weather"}, size)
    assert ask(server, "required", ["count"]) == ({"count"}, size)
    assert ask(server, "auto", ["count"]) in [({"count"}, size), (set(), size)]
    assert ask(server, "auto", []) == (set(), size)


def test_a_namespace_may_be_allowed(server):
    tools = [WEATHER, {"type": "namespace", "name": "math", "tools": [COUNT]}]
    listed = [{"type": "namespace", "name": "math"}, {"type": "web_search"}]
    choice = {"type": "allowed_tools", "mode": "required", "tools": listed}
    call = respond(server, [OSLO], tools=tools, tool_choice=choice, parallel_tool_calls=False)
    assert (call.output[-1].namespace, call.output[-1].name) == ("math", "count")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"mode": "none", "tools": [COUNT]}, "auto or required"),
        ({"mode": "auto"}, "needs a list"),
        ({"mode": "required", "tools": []}, "allows no tool"),
        ({"mode": "auto", "tools": [WEATHER]}, '"get_weather", which is not among'),
        ({"mode": "auto", "tools": [{"type": "mcp"}]}, "tools[0] needs a function"),
    ],
)
def test_a_bad_list_of_allowed_tools(server, fields, cause):
    body = {"input": "Hi", "tools": [COUNT], "tool_choice": {"type": "allowed_tools", **fields}}
    error = server.request("POST", "/v1/responses", body).error(400)
    assert (error["param"], cause in error["message"]) == ("tool_choice", True)


@pytest.fixture(scope="module")
def plain(tessera, miniature):
    """Random weights, and a template that knows nothing of tools."""
    with serve(tessera, miniature, WITHOUT_CALLS) as running:
        yield running


@both_ways
@pytest.mark.parametrize("choice", ["required", {"type": "function", "name": "count"}])
def test_a_call_can_be_demanded_though_the_template_has_no_tools(plain, choice, stream):
    fields = {"tool_choice": choice, "parallel_tool_calls": False, "max_output_tokens": 400}
    fields["model"] = plain.model
    extra = {"thinking_token_budget": 0}
    call = respond(plain, HELLO, stream, tools=[COUNT], extra_body=extra, **fields).output[-1]
    assert (call.name, call.status) == ("count", "completed")
    jsonschema.validate(json.loads(call.arguments), SCHEMA)


def test_such_a_model_sees_the_tools_its_calls_and_their_results(plain, tokenizer):
    calls = [{"id": n, "function": {"name": "count", "arguments": {"n": int(n)}}} for n in "34"]
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    messages += [{"role": "assistant", "tool_calls": calls}]
    messages += [{"role": "tool", "tool_call_id": n, "content": f"got {n}"} for n in "43"]
    ids = plain.post("/tokenize", messages=messages, tools=[nested(COUNT)])["tokens"]
    _, system, _, assistant, results, _ = tokenizer.decode(ids, False).split("<|im_start|>")
    assert system.startswith("system\nBe brief.\n\n")
    assert json.dumps(nested(COUNT)["function"]) in system
    call = '<tool_call>\n{{"name": "count", "arguments": {{"n": {}}}}}\n</tool_call>'.format
    assert assistant == f"assistant\n{call(3)}\n{call(4)}<|im_end|>\n"
    result = "<tool_response>\ngot {}\n</tool_response>".format
    assert results == f"user\n{result(3)}\n{result(4)}<|im_end|>\n"
    assert plain.chat(messages, tools=[nested(COUNT)], max_tokens=1).usage.prompt_tokens == len(ids)


@pytest.mark.parametrize(
    ("schema", "path"),
    [
        ({"type": "array", "items": {"type": "string", "format": "iban"}}, "x.items.format"),
        ({"anyOf": [{"type": "null"}, {"type": "integer", "minimum": "1"}]}, "x.anyOf[1].minimum"),
        ({"type": ["string", "text"]}, "x.type[1]"),
        ({"type": "string", "pattern": "(a)\\1"}, "x.pattern"),
        ({"type": "array", "uniqueItems": True}, "x.uniqueItems"),
        ({"type": "object", "minProperties": 3}, "x.minProperties"),
        ({"oneOf": [{}, {}]}, "x.oneOf"),
        ({"$ref": "#/nowhere"}, "x.$ref"),
        ({"$ref": "#/$defs/Tags"}, "$defs.Tags.contains"),
    ],
)
def test_a_schemas_error_names_the_path(server, schema, path):
    root = {"properties": {"x": schema}, "$defs": {"Tags": {"contains": {}}}}
    path = path if path[0] == "$" else f"properties.{path}"
    tool = nested({"name": "f", "strict": True, "parameters": root})
    for fields, start in [
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": root}}}, path),
        ({"tools": [tool]}, f'the strict tool "f": parameters.{path}'),
    ]:
        response = server.request("POST", "/v1/chat/completions", {"messages": HELLO} | fields)
        assert response.error(400)["message"].startswith(f"{start}: ")
