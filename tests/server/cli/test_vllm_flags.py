"""Command lines written for `vllm serve`."""

import json
import re
import shlex

import pytest
from serving import HELLO, Server, failure_line, run, text_of

MODEL = "Qwen/Qwen3.5-35B-A3B"


def notes(server):
    return re.findall(r"tessera: (\S+) has no effect: .+", "".join(server.log))


@pytest.mark.parametrize(
    ("line", "ignored", "thinking"),
    [
        (
            f"serve {MODEL} --tensor-parallel-size 2 --max-model-len 262144 "
            "--reasoning-parser qwen3",
            [],
            "split",
        ),
        (f"--model {MODEL} --host 0.0.0.0 --port 8000", [], "split"),
        (
            f"serve {MODEL} --gpu-memory-utilization 0.8 --enable-prefix-caching "
            "--reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser qwen3_coder",
            [],
            "split",
        ),
        (
            f"--model {MODEL} --trust-remote-code --gpu-memory-utilization 0.92 "
            "--kv-cache-dtype fp8 --tensor-parallel-size=2 "
            """--default-chat-template-kwargs '{"enable_thinking": false}'""",
            ["--trust-remote-code"],
            "off",
        ),
    ],
)
def test_published_command_lines(tessera, hub, hello, line, ignored, thinking):
    """The mock Hub gives the miniature under the large model's name."""
    hub.names = [MODEL]
    with Server(tessera, *shlex.split(line), env=hub.env) as server:
        server.host = "127.0.0.1"
        reply = server.post("/v1/chat/completions", model=MODEL, messages=HELLO, temperature=0)
    message = reply["choices"][0]["message"]
    reasoning, answer = text_of(hello).split("\n</think>\n\n")
    assert message["content"] == answer
    assert (reasoning in (message.get("reasoning") or "")) == (thinking == "split")
    assert notes(server) == ignored


def test_flags_with_no_meaning_here_are_logged(tessera, miniature):
    line = """--cudagraph-capture-sizes 1 2 4 --max_cudagraph_capture_size=64 --enforce-eager
        --device cpu --distributed-executor-backend mp --block-size 128 --enable-chunked-prefill
        --mamba-cache-mode align --disable-log-requests --no-async-scheduling -O3
        --skip-mm-profiling -cc {} --mamba-ssm-cache-dtype auto"""
    heeded = ["--no-enable-lora", "--dtype", "half", "--max-model-len", "-1", "-tp", 1, "-dp", 1]
    with Server(tessera, "--model-path", miniature, *line.split(), *heeded) as server:
        assert server.chat(max_tokens=1).model == str(miniature)
    assert notes(server) == [word.split("=")[0] for word in line.split() if word[0] == "-"]
    assert "tessera: --dtype half is taken as bfloat16\n" in server.log


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--ssl-certfile c", 2, "--ssl-certfile is not supported; put a proxy"),
        ("--uds /s", 2, "--uds is not supported"),
        ("--middleware m", 2, "--middleware is not supported"),
        ("--logprobs-mode processed_logits", 2, "use raw_logprobs"),
        ("--kv-cache-dtype fp9", 2, "fp9 is not supported"),
        ("--reasoning-config.reasoning_end_str [/THINK]", 1, "end it with one </think>"),
        ("--reasoning-config.reasoning_start_str [THINK]", 1, "use <think>"),
        ("--reasoning-config.reasoning_parser mistral", 1, "use qwen3 or none"),
        ("--structured-outputs-config.enable_in_reasoning true", 1, "enable_in_reasoning is not"),
        ("--limit-mm-per-prompt.imgae 1", 1, "imgae is unknown"),
        ("--api-key a${K}b", 2, "the name of a variable"),
        ("--seed seven", 2, "no seed"),
        ("--chat-template-content-format list", 2, "use auto, openai or string"),
        ("--default-chat-template-kwargs.enable_thinking never", 1, "no boolean"),
        ("--enforce-eagre", 2, "did you mean --enforce-eager?"),
        ("--no-port", 2, "unknown flag --no-port"),
        ("--port.x 1", 2, "--port takes no JSON"),
        ("--hf-overrides [] --hf-overrides.a 1", 2, "--hf-overrides is not a JSON object"),
        ("--hf-overrides {layers:8}", 2, "put single quotes around the JSON"),
        ("--hf-overrides.a+ 1", 2, "one whole JSON object"),
        ("--gpu-memory-utilization 80", 2, "from 0 to 1"),
        ("--gpu-memory-utilization 0.000001", 1, "--gpu-memory-utilization"),
        ("--allowed-origins *", 2, "not a JSON list"),
        ("--scheduling-policy best", 2, "fcfs or priority"),
        ("--generation-config /absent", 1, "--generation-config"),
        ("--override-generation-config.top_p 7", 1, "top_p"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tessera, miniature, arguments, status, words):
    result = run(tessera, "serve", miniature, "--port", 0, *arguments.split())
    assert words in failure_line(result, status)


def test_a_config_file_yields_to_the_command_line(tessera, miniature, tmp_path):
    lines = [
        f"\ufeffmodel: {miniature}",
        "served-model-name: [first, 2]",
        "api_key: [old]",
        "max-model-len: 100  # tokens",
        "max-num-seqs: ~",
        "async-scheduling: false",
        "enable-force-include-usage: true",
        "default-chat-template-kwargs:",
        "  enable_thinking: False",
    ]
    (tmp_path / "serve.yaml").write_text("\r\n".join(lines))
    flags = ["--max-model-len", 200, "--api-key", "unused", "--config", tmp_path / "serve.yaml"]
    with Server(tessera, "serve", *flags) as server:
        models = [(model.id, model.max_model_len) for model in server.client.models.list()]
        assert models == [("first", 200), ("2", 200)]
        server.request("GET", "/v1/models", headers={"X-Api-Key": "old"}).error(401)
        *chunks, last = server.chat(stream=True)
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert text == "Hello! I am a miniature."
        assert last.usage == chunks[-1].usage
    assert notes(server) == ["--no-async-scheduling"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prot: 1", "did you mean --port?"),
        ("- port", "not a mapping"),
        ("port: [1", "line"),
        ("hf-overrides: &loop [*loop, *loop]", "too deep"),
    ],
)
def test_a_bad_config_file(tessera, tmp_path, text, words):
    (tmp_path / "bad.yaml").write_text(text)
    line = failure_line(run(tessera, "serve", f"--config={tmp_path}/bad.yaml"), 2)
    assert "bad.yaml" in line
    assert words in line


def test_the_source_of_sampling_defaults(tessera, copy, tmp_path):
    def replies(*flags, **fields):
        with Server(tessera, "serve", copy, *flags) as server:
            fields = {"prompt": "Once", "n": 8, "seed": 1, "max_tokens": 9} | fields
            reply = server.post("/v1/completions", ignore_eos=True, **fields)
        return len({choice["text"] for choice in reply["choices"]}), reply["usage"][
            "completion_tokens"
        ]

    (copy / "generation_config.json").write_text(json.dumps({"top_k": 1, "temperature": 50}))
    (tmp_path / "generation_config.json").write_text(json.dumps({"temperature": 0}))
    assert replies() == (1, 72)
    assert replies("--generation-config", "vllm", temperature=50) == (8, 72)
    assert replies("--generation-config", tmp_path, top_k=0) == (1, 72)
    overrides = ["--override-generation-config", '{"top_k": 0}']
    assert replies(*overrides, "--override-generation-config.max_new_tokens", 5) == (8, 40)


def test_servers_with_one_seed_give_the_same_replies(tessera, miniature):
    story = [{"role": "user", "content": "Tell a story about a fox."}]

    def replies(seed):
        with Server(tessera, "serve", miniature, "--seed", seed) as server:
            chats = [server.chat(story, temperature=1, n=2).choices for _ in range(2)]
            texts = [choice.message.content for choices in chats for choice in choices]
            return texts, server.chat(story, temperature=1, seed=1).choices

    (first, own), (second, _), (other, same) = replies(7), replies(7), replies(2**32)
    assert first == second
    assert len(set(first + other)) == 8
    assert own == same


def test_texts_can_be_joined_as_lines(tessera, miniature):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    with Server(tessera, "serve", miniature, "--chat-template-content-format=string") as server:
        given, same = (
            server.post("/tokenize", messages=[{"role": "user", "content": content}])
            for content in (parts, "One\nTwo")
        )
    assert given == same


@pytest.mark.parametrize("drafts", [[], ["-sc", '{"method": "mtp", "num_speculative_tokens": 3}']])
def test_a_budget_ends_with_the_words_of_the_reasoning_config(tessera, miniature, hello, drafts):
    config = {"reasoning_start_str": "<think>", "reasoning_end_str": " I must answer.\n</think>"}
    flags = ["--reasoning-config", json.dumps(config), *drafts]
    with Server(tessera, "serve", miniature, *flags) as server:
        cut, whole = (server.chat(extra_body={"thinking_token_budget": n}) for n in (1, 100))
    assert cut.choices[0].message.reasoning == "A I must answer."
    assert cut.choices[0].message.content
    assert whole.choices[0].message.reasoning == text_of(hello).partition("\n")[0]


def test_json_can_be_held_to_one_layout(tessera, miniature):
    item = {
        "properties": {"a": {"const": [1, {"b": 2}]}, "c": {"enum": [3]}},
        "required": ["a", "c"],
    }
    schema = {"type": "array", "items": {"type": "object"} | item, "minItems": 2, "maxItems": 2}
    config = '{"backend": "xgrammar", "disable_any_whitespace": true}'
    with Server(tessera, "serve", miniature, "--structured-outputs-config", config) as server:

        def layouts(**outputs):
            fields = {"prompt": "Once", "max_tokens": 900, "temperature": 50, "n": 8, "seed": 1}
            reply = server.post("/v1/completions", structured_outputs=outputs, **fields)
            return {choice["text"] for choice in reply["choices"]}

        assert layouts(json=schema) == {json.dumps([{"a": [1, {"b": 2}], "c": 3}] * 2)}
        assert len(layouts(json=schema, disable_any_whitespace=False)) > 1


def test_max_logprobs_is_the_limit_of_every_field(tessera, miniature):
    with Server(tessera, "serve", miniature, "--max-logprobs", 2) as server:
        assert (
            len(
                server.chat(logprobs=True, top_logprobs=2)
                .choices[0]
                .logprobs.content[0]
                .top_logprobs
            )
            == 2
        )
        for path, body in [
            ("chat/completions", {"messages": HELLO, "logprobs": True, "top_logprobs": 3}),
            ("chat/completions", {"messages": HELLO, "prompt_logprobs": -1}),
            ("completions", {"prompt": "Once", "logprobs": 3}),
            ("responses", {"input": "Hi", "top_logprobs": 3}),
        ]:
            error = server.request("POST", f"/v1/{path}", body).error(400)
            assert "0 to 2; ask for fewer, or raise --max-logprobs" in error["message"]


def test_the_whole_vocabulary_can_be_scored(tessera, miniature, tokenizer):
    flags = ["--dtype", "float32", "--max-logprobs", -1, "--return-tokens-as-token-ids"]
    with Server(tessera, "serve", miniature, *flags) as server:

        def scores(**fields):
            reply = server.post(
                "/v1/completions", prompt="Once", temperature=0, max_tokens=2, **fields
            )
            return reply["choices"][0]["logprobs"]["top_logprobs"]

        whole, best = scores(logprobs=-1), scores(logprobs=100)
        listed = scores(logprobs=0, logprob_token_ids=[7, 500])
        prompt = [*tokenizer.encode("Once").ids, 500]
        echoed = server.complete(prompt, echo=True, logprobs=0, max_tokens=0).choices[0].logprobs
    assert whole[0]["token_id:500"] == pytest.approx(echoed.token_logprobs[-1], abs=1e-3)
    for every, first, chosen in zip(whole, best, listed, strict=True):
        assert len(every) == tokenizer.get_vocab_size()
        assert list(first) == sorted(every, key=every.get, reverse=True)[:100]
        names = ["token_id:7", "token_id:500", next(iter(first))]
        assert chosen == pytest.approx({name: every[name] for name in names}, abs=1e-4)
