"""A request's JSON is parsed once. The program here records each call of its parser."""

import json
import os

import pytest
from serving import HELLO, Server

ARGUMENTS = '{"city": "Oslo"}'  # JSON text within the JSON text
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "parameters": SCHEMA}
CALL = {"name": "weather", "arguments": ARGUMENTS}
LATE_SYSTEM = {"role": "system", "content": "Be brief."}
VARIABLES = {"chat_template_kwargs": {"enable_thinking": "false"}}

CHAT = VARIABLES | {
    "messages": [
        *HELLO,
        {"role": "assistant", "tool_calls": [{"id": "a", "function": CALL}]},
        {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "Rain"}]},
        LATE_SYSTEM,
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
    "max_tokens": 1,
}
USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Oslo"}}
MESSAGES = VARIABLES | {
    "system": "Be kind.",
    "messages": [
        *HELLO,
        {"role": "assistant", "content": [USE]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Hot"}],
        },
    ],
    "tools": [{"name": "weather", "input_schema": SCHEMA}],
    "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    "max_tokens": 1,
}
RESPONSES = VARIABLES | {
    "input": [
        *HELLO,
        {"type": "function_call", "call_id": "a", **CALL},
        {"type": "function_call_output", "call_id": "a", "output": "Rain"},
        {"type": "custom_tool_call", "call_id": "b", "name": "shell", "input": "ls"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "notes.txt"},
    ],
    "tools": [{"type": "function", **FUNCTION}, {"type": "custom", "name": "shell"}],
    "max_output_tokens": 1,
}
REQUESTS = {
    "/v1/chat/completions": (CHAT, [ARGUMENTS]),
    "/v1/chat/completions/render": (CHAT, [ARGUMENTS]),
    "/tokenize": (CHAT, [ARGUMENTS]),
    "/apply-template": (CHAT, [ARGUMENTS]),
    "/v1/messages": (MESSAGES, []),
    "/v1/messages/count_tokens": (MESSAGES, []),
    "/v1/responses": (RESPONSES, [ARGUMENTS]),
    "/v1/responses/input_tokens": (RESPONSES, [ARGUMENTS]),
    "/v1/completions": ({"prompt": "Once", "max_tokens": 1, "guided_json": SCHEMA}, []),
    "/completion": ({"prompt": "Once", "n_predict": 1, "json_schema": SCHEMA}, []),
    "/detokenize": ({"tokens": [1]}, []),
}


@pytest.fixture(scope="module")
def post(build_dir, miniature, tmp_path_factory):
    """Gives the response, and what was parsed after the body."""
    record = tmp_path_factory.mktemp("parsed") / "record"
    program = build_dir / "tests" / "server" / "counting_tessera"
    env = os.environ | {"TESSERA_PARSED": str(record)}
    with Server(program, "serve", miniature, "--max-model-len", "2K", env=env) as server:

        def send(path, fields):
            record.write_text("")
            body = json.dumps(fields)
            response = server.request("POST", path, body.encode())
            assert response.status == 200, response.body
            first, *others, _ = record.read_text().split("\0")
            assert first == body
            return response, others

        yield send


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", REQUESTS)
def test_the_body_is_parsed_once_and_so_are_arguments_in_a_string(post, path, stream):
    fields, nested = REQUESTS[path]
    assert post(path, fields | {"stream": stream})[1] == nested


def test_stored_turns_are_not_parsed_again(post):
    first = post("/v1/responses", RESPONSES)[0].json()
    reference = {"type": "item_reference", "id": first["output"][0]["id"]}
    later = {"previous_response_id": first["id"], "input": [*HELLO, reference, *HELLO]}
    response, others = post("/v1/responses", RESPONSES | later)
    assert others == []
    assert response.json()["usage"]["input_tokens"] > first["usage"]["input_tokens"]
