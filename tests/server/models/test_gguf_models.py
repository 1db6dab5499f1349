"""Serves the miniature's GGUF file in the other shapes that such files take."""

import gguf_files
import pytest
from files.mock_hub import REPO
from serving import HELLO, Server, answer_of, failure_line, run

FLAGS = ["--max-model-len", "2K"]


@pytest.fixture
def rewrite(miniature_gguf, tmp_path):
    keys, tensors = gguf_files.read(miniature_gguf)

    def write(changes, without=(), **options):
        kept = {name: value for name, value in keys.items() if not name.startswith(without)}
        path = tmp_path / "Mini-Q8_0.gguf"
        return gguf_files.write(path, "qwen35moe", kept | changes, tensors, **options)

    return write


def test_a_split_model_from_the_hub_chats(tessera, rewrite, hub, hello):
    first = rewrite({}, split_max_tensors=40, small_first_shard=True)
    parts = {f"Q8_0/{part.name}": part.read_bytes() for part in first.parent.glob("*.gguf")}
    assert len(parts) == 4
    hub.files = parts | {"Mini-Q4_K_M.gguf": b"GGUF", "mmproj-Q8_0.gguf": b"GGUF"}
    with Server(tessera, "serve", f"{REPO}:Q8_0", *FLAGS, env=hub.env) as server:
        assert server.model == f"{REPO}:Q8_0"
        reply = server.chat()
    assert reply.choices[0].message.content == answer_of(hello)
    assert reply.choices[0].finish_reason == "stop"
    assert reply.usage.prompt_tokens == len(hello["prompt_ids"])
    assert sorted(hub.downloads()) == sorted([*parts, "mmproj-Q8_0.gguf"])


def test_the_template_is_the_files_own(tessera, rewrite, tokenizer):
    path = rewrite({"tokenizer.chat_template": "{{ messages[0].content }} fox{{ eos_token }}"})
    path.with_name("chat_template.jinja").write_text("not this one")
    with Server(tessera, "serve", path, *FLAGS) as server:
        tokens = server.post("/tokenize", messages=HELLO)["tokens"]
    assert tokens == tokenizer.encode("Hello! fox<|im_end|>").ids


def test_a_model_without_a_vocabulary_takes_token_ids(tessera, rewrite, hello):
    keys = {"tokenizer.ggml.model": "no_vocab", "*.vocab_size": 1024}
    path = rewrite(keys, without=("tokenizer.",))
    with Server(tessera, "serve", path, *FLAGS) as server:
        reply = server.complete(hello["prompt_ids"], max_tokens=len(hello["reply_ids"]), logprobs=0)
        assert reply.choices[0].logprobs.tokens == [f"token_id:{i}" for i in hello["reply_ids"]]
        assert reply.choices[0].text == ""
        for route, fields in [
            ("/v1/completions", {"prompt": "Hello"}),
            ("/v1/chat/completions", {"messages": HELLO}),
            ("/tokenize", {"prompt": "Hello"}),
            ("/detokenize", {"tokens": [1]}),
        ]:
            message = server.request("POST", route, fields).error(400)["message"]
            assert "no tokenizer; send token ids" in message
    assert "no tokenizer" in failure_line(run(tessera, "generate", path, "--prompt", "Hello"))


def test_a_missing_part_stops_the_start(tessera, rewrite):
    first = rewrite({}, split_max_tensors=40)
    second = first.with_name("Mini-Q8_0-00002-of-00003.gguf")
    second.unlink()
    assert second.name in failure_line(run(tessera, "serve", first.parent, "--port", 0))
