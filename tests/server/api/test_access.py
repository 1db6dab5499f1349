"""API keys, CORS and the root path."""

import os

import pytest
from serving import HELLO, Server

BODY = {"messages": HELLO, "prompt": "Hello", "tokens": [1], "max_tokens": 1}
PAGE = "https://page.example"
GUARDED = [
    *(("POST", f"/v1/{path}") for path in ["completions", "chat/completions"]),
    *(("POST", path) for path in ["/v1/chat/completions/render", "/invocations"]),
    *(("POST", path) for path in ["/tokenize", "/detokenize", "/llm/tokenize"]),
    ("POST", "/reset_prefix_cache"),
    *(("GET", path) for path in ["/v1/models", "/tokenizer_info", "/placement"]),
]


@pytest.fixture(scope="module")
def guarded(tessera, miniature):
    flags = ["--api-key", "first-key", "second-key", "--served-model-name", 'se"cret']
    flags += ["--allowed-origins", f'["{PAGE}"]', "--allowed-headers", '["Authorization"]']
    env = os.environ | {"VLLM_API_KEY": "overridden"}
    with Server(tessera, "serve", miniature, *flags, "--root-path", "/llm/", env=env) as server:
        yield server
    assert "-key" not in "".join(server.log)


@pytest.mark.parametrize(("method", "path"), GUARDED)
def test_a_key_guards_what_runs_or_reveals_the_model(guarded, method, path):
    body = BODY if method == "POST" else None
    wrong = ["", "Bearer", "Bearer first", "Bearer first-key2", "first-key", "Bearer overridden"]
    for authorization in wrong:
        response = guarded.request(method, path, body, {"Authorization": authorization})
        assert response.error(401)["type"] == "AuthenticationError"
        assert response.headers["Connection"] == "close"
    for headers in {"Authorization": "bearer first-key"}, {"x-api-key": "second-key"}:
        assert guarded.request(method, path, body, headers).status == 200


@pytest.mark.parametrize("path", ["/health", "/ping", "/version", "/load", "/metrics"])
def test_probes_need_no_key_and_do_not_name_the_model(guarded, path):
    response = guarded.request("GET", path)
    assert response.status == 200
    assert b"cret" not in response.body


def test_metrics_name_the_model_to_one_who_has_the_key(guarded):
    response = guarded.request("GET", "/metrics", headers={"X-Api-Key": "first-key"})
    assert rb'model_name="se\"cret"' in response.body


def test_the_key_may_come_from_the_environment(tessera, miniature):
    with Server(tessera, "serve", miniature, env=os.environ | {"VLLM_API_KEY": "unused"}) as server:
        server.request("GET", "/v1/models").error(401)
        assert server.client.models.list().data


def preflight(server, origin, names="authorization, content-type"):
    headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    headers["Access-Control-Request-Headers"] = names
    return server.request("OPTIONS", "/v1/completions", headers=headers)


def test_cors_is_off_unless_asked_for(server):
    for response in (
        preflight(server, PAGE),
        server.request("GET", "/health", None, {"Origin": PAGE}),
    ):
        assert not [name for name in response.headers if name.startswith("Access-Control")]


def test_cors_admits_only_what_is_listed(guarded):
    allowed = preflight(guarded, PAGE)
    assert (allowed.status, allowed.headers["Access-Control-Allow-Origin"]) == (200, PAGE)
    assert allowed.headers["Access-Control-Allow-Headers"] == "authorization, content-type"
    assert preflight(guarded, PAGE, "x-other").status == 405
    assert "Access-Control-Allow-Origin" not in preflight(guarded, f"{PAGE}.net").headers
    for key, status in ("first-key", 200), ("wrong", 401):
        headers = {"Origin": PAGE, "X-Api-Key": key}
        response = guarded.request("POST", "/v1/completions", BODY | {"stream": True}, headers)
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, PAGE)


@pytest.mark.parametrize(("flags", "echoed"), [([], "*"), (["--allow-credentials"], PAGE)])
def test_any_origin(tessera, miniature, flags, echoed):
    with Server(tessera, "serve", miniature, "--allowed-origins", '["*"]', *flags) as server:
        headers = preflight(server, PAGE).headers
    assert headers["Access-Control-Allow-Origin"] == echoed
    assert ("Access-Control-Allow-Credentials" in headers) == bool(flags)
