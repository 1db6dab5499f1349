"""Command lines and config files that were written for the server, or for llama.cpp."""

import json
import shlex

import pytest
from mock_engine import MockEngine
from serving import Server, failure_line, run

SERVERS = """\
model: {model}
host: 0.0.0.0
port: 9
api-key: ${{A_KEY_THAT_ONLY_THE_SERVICE_HAS}}
served-model-name: [qwen, default]
seed: 7
enforce-eager: true
max-model-len: 1_024
request-memory-bytes: 32 MiB
"""
BRIEF = ["--input-len", 8, "--output-len", 2, "--concurrency", 1, "--repeats", 1, "--json"]


@pytest.fixture
def config(tmp_path, miniature):
    def write(text=SERVERS):
        (tmp_path / "server.yaml").write_text(text.format(model=miniature))
        return ["--config", tmp_path / "server.yaml"]

    return write


def report(tessera, *arguments):
    result = run(tessera, *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_plan_reads_the_servers_file_and_its_command_line(tessera, config, miniature):
    line = [miniature, "--port", 9, "--api-key", "a", "b", "--enforce-eager"]
    line += ["--max-model-len", "1K", "--request-memory-bytes", "32M"]
    for flags in config(), line:
        plan = report(tessera, "plan", *flags, "--json")
        assert (plan["max_model_len"], plan["memory"]["full_bytes"]["requests"]) == (1024, 32 << 20)


@pytest.mark.parametrize("command", [["chat"], ["generate", "--prompt", "Hi"]])
def test_the_console_reads_the_servers_file(tessera, config, command):
    result = run(tessera, *command, *config(), "--max-tokens", 1)
    assert result.returncode == 0, result.stderr
    assert "context: 1024 tokens" in result.stderr


@pytest.mark.parametrize("command", ["plan", "chat", "generate", "bench", "tune", "doctor"])
def test_a_slip_in_the_servers_file_is_still_an_error(tessera, config, command):
    for line, words in [
        ("alow-credentials: true", "unknown flag --alow-credentials; did you mean --allow-cred"),
        ("enable-lora: true", "--enable-lora is not supported"),
    ]:
        result = run(tessera, command, *config(SERVERS + line))
        assert f"line 10: {words}" in failure_line(result, 2)


def test_bench_keeps_the_servers_key_name_and_seed_out_of_its_requests(tessera, config):
    keys = "served-model-name: theirs\nseed: 7\n"
    with MockEngine() as mock:
        flags = ["bench", "--url", mock.url, *BRIEF]
        assert report(tessera, *flags, *config(keys + "api-key: ${{UNSET_KEY}}"))["seed"] != 7
        assert mock.requests[-1]["model"] == "mock"
        assert report(tessera, *flags, *config(keys + "repeats: 1"))["seed"] == 7  # its own file
        assert mock.requests[-1]["model"] == "theirs"


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        *[([text], 64 << 20) for text in ("64M", "64MB", "64MiB", "64Mi", "64 M", "64mib")],
        *[([text], 64_000_000) for text in ("64m", "64mb", "64_000_000", "0.064g", "64000000B")],
        (["64", "MB"], 64 << 20),
    ],
)
def test_sizes(tessera, miniature, typed, size):
    plan = report(tessera, "plan", "--request-memory-bytes", *typed, miniature, "--json")
    assert plan["memory"]["full_bytes"]["requests"] == size


def test_grouped_digits_inside_a_mapping(tessera, config):
    text = "model: {model}\nhf-overrides:\n  text_config:\n    max_position_embeddings: 4_096\n"
    assert report(tessera, "plan", *config(text), "--json")["max_model_len"] == 4096


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-m a.gguf -c 8192 -ngl 99 -fa on --jinja", "serve a.gguf --max-model-len 8192"),
        ("serve -fa -hf o/n --ctx-size=0 -t -1 --port 80", "serve o/n:Q4_K_M --port 80"),
        ("serve -hf o/n:Q8_0 -np 4 -t 8", "serve o/n:Q8_0 --max-num-seqs 4 --threads 8"),
        ("serve -hff f.gguf -hf o/n --alias a,b", "serve o/n/f.gguf --served-model-name a b"),
        ("serve --mlock 'my file' -ctk q8_0 -ctv q4_0", "serve 'my file' --kv-cache-dtype int8"),
        ("serve --threads -1 --model m -ctk f16 --chat-template chatml", "serve m"),
        ("serve m --temp 0.6", "serve m --override-generation-config.temperature 0.6"),
        ("chat -m m --temp 0.6 -n 9 --port 1", "chat m --temperature 0.6 --max-tokens 9"),
        ("serve -m m -mm p.gguf", "serve m --mmproj p.gguf"),
        ("serve -m m --no-mmproj", "serve m --no-mmproj"),
        ("bench -m m -p 512 -n 64", "bench m --input-len 512 --output-len 64"),
        ("serve -m m --api-key hunter2 hunter2", 'serve m --api-key "$KEY"'),
    ],
)
def test_llama_cpps_flags_are_answered_with_ours(tessera, theirs, ours):
    result = run(tessera, *shlex.split(theirs))
    assert failure_line(result, 2).endswith(f"is a flag of llama.cpp; type: tessera {ours}")
    assert "hunter2" not in result.stderr


def test_what_would_be_lost_is_named(tessera):
    result = run(tessera, "-m", "m", "--api-key-file", "keys", "--lora", "p.gguf")
    assert "if you can do without --api-key-file, --lora, type" in failure_line(result, 2)
    assert "--api-key-file has no counterpart: put the keys under api-key" in result.stderr


def test_the_translated_command_serves(tessera, miniature_gguf):
    theirs = [
        "-m",
        miniature_gguf,
        "-c",
        512,
        "-a",
        "it's mine",
        "-n",
        3,
        "-cram",
        64,
        "-rea",
        "off",
    ]
    theirs += ["--top-k", 1, "--repeat-penalty", 1.1, "--spec-type", "ngram-mod", "-ctk", "q8_0"]
    ours = shlex.split(failure_line(run(tessera, *theirs), 2).partition("type: tessera ")[2])
    with Server(tessera, *ours) as server:
        (model,) = server.client.models.list()
        assert (model.id, model.max_model_len) == ("it's mine", 512)
        assert server.chat().usage.completion_tokens == 3
