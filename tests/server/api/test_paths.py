"""Paths with a parameter, and what a path that is no route is told."""

import anthropic
import openai
import pytest
from serving import Server

NAMES = ["org/model", "/models/a b", "../up/", "./here"]


@pytest.fixture(scope="module")
def named(tessera, miniature):
    flags = ["--served-model-name", *NAMES, "--root-path", "/llm", "--max-model-len", "512"]
    with Server(tessera, "serve", miniature, *flags) as server:
        yield server


def claude_at(url):
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0, http_client=direct)


def test_a_model_is_found_by_any_of_its_names(named):
    listed = named.client.models.list().data
    assert [named.client.models.retrieve(name) for name in NAMES] == listed
    for path in "/v1/models/org/model", "/v1/models/org%2Fmodel", "/llm/v1/models/org/model":
        assert named.request("GET", path).json()["id"] == "org/model"
    with pytest.raises(openai.NotFoundError, match="`org` does not exist; ask for `org/model`"):
        named.client.models.retrieve("org")


def test_anthropics_client_reads_models(named):
    with claude_at(named.url) as claude:
        assert [model.id for model in claude.models.list()] == NAMES
        model = claude.models.retrieve("org/model")
        anthropic.types.ModelInfo.model_validate(model.to_dict())
        assert (model.display_name, model.max_input_tokens) == ("org/model", 512)
        assert model.created_at.timestamp() == named.client.models.list().data[0].created
        assert claude.models.retrieve("claude-haiku-4-5").id == "org/model"
        with pytest.raises(anthropic.NotFoundError) as refusal:
            claude.models.retrieve("other")
    assert refusal.value.body["error"]["type"] == "not_found_error"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/chat/completions", "lacks /v1"),
        ("/llm/models", "lacks /v1"),
        ("/v1/v1/messages", "/v1 twice"),
        ("/v1/chat/completions/", "ends with a slash; use /v1/chat/completions"),
        ("/v1/models/", "ends with a slash; use /v1/models"),
        ("/v1/chat/completion", "did you mean /v1/chat/completions?"),
        ("/V1/Models", "did you mean /v1/models?"),
        ("/v2/models", "did you mean /v1/models?"),
        ("/v1/tokenize", "not under /v1; use /tokenize"),
        ("/v1", "the base URL itself"),
        ("/v1/chat/completions/v1/messages", "holds a route"),
        ("/v1/chat/completions/chat/completions", "holds a route"),
        ("/openai/v1/models", "prefix before /v1/models"),
        ("/v1/embeddings", "no embeddings"),
        ("/embeddings", "no embeddings"),
        ("/v1/audio/speech", "audio"),
        ("/v1/files/file-1/content", "keeps no files"),
        ("/v1/responses/resp_1/cancel", "close its connection"),
        ("/v1/responses/compact", "does not compact"),
        ("/api/tags", "Ollama's"),
        ("/v1/api/chat", "Ollama's"),
        ("/wake_up", "vLLM's"),
        ("/v1/nothing/of/the/kind", "/openapi.json lists"),
        ("/" + "a/" * 3000, "/openapi.json lists"),
    ],
    ids=lambda value: value[:40],
)
def test_a_404_names_its_cause(named, path, cause):
    assert cause in named.request("POST", path, {}).error(404)["message"]


def test_anthropics_client_is_told_of_a_doubled_version(named):
    with claude_at(f"{named.url}/v1") as claude, pytest.raises(anthropic.NotFoundError) as refusal:
        claude.messages.create(model="org/model", max_tokens=1, messages=[])
    assert "/v1 twice" in refusal.value.body["error"]["message"]


def test_a_405_lists_every_method(named):
    assert named.request("PUT", "/ping").headers["Allow"] == "GET, POST"
