"""What can go wrong before the first request, and the choice of the default model."""

import json
import os
import socket
import subprocess
import threading
import urllib.error
import urllib.request

import pytest
from files.mock_hub import REPO
from serving import PATIENCE, Server, failure_line, run

DEFAULT, FALLBACK = "Qwen/Qwen3.5-0.8B", "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS = "model.safetensors-00001-of-00001.safetensors"
FILES = ["config.json", "tokenizer.json", "model.safetensors.index.json", WEIGHTS]
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 7367676\n"


def fail_to_load(tessera, model, *flags):
    return failure_line(run(tessera, "generate", model, "--prompt", "x", *flags))


def test_a_missing_folder(tessera, tmp_path):
    result = run(tessera, "serve", tmp_path / "absent", "--port", 0)
    assert "absent" in failure_line(result)


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_a_missing_file(tessera, copy, name):
    (copy / name).unlink()
    assert name in fail_to_load(tessera, copy)


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file(tessera, copy, name):
    os.truncate(copy / name, (copy / name).stat().st_size // 2)
    assert name in fail_to_load(tessera, copy)


@pytest.mark.parametrize("name", [*FILES, "generation_config.json"])
def test_a_malformed_file(tessera, copy, name):
    (copy / name).write_text("<html>Please sign in</html>")
    assert name in fail_to_load(tessera, copy)


@pytest.mark.parametrize("name", ["tokenizer.json", WEIGHTS])
def test_a_git_lfs_pointer(tessera, copy, name):
    (copy / name).write_text(LFS_POINTER)
    line = fail_to_load(tessera, copy)
    assert name in line
    assert "git lfs pull" in line


def test_an_unsupported_architecture(tessera, copy):
    config = {"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2"}
    (copy / "config.json").write_text(json.dumps(config))
    cause, _, remedy = fail_to_load(tessera, copy).partition("; ")
    assert "gpt2" in cause.lower()
    assert remedy.strip().endswith(
        "qwen3_5_moe, qwen3_5, qwen3_next, qwen3_moe, qwen3, granitemoe or llama"
    )


def test_too_little_memory(tessera, miniature):
    huge = {"hidden_size": 16384, "moe_intermediate_size": 65536, "num_experts": 512}  # 12 TiB
    flags = ["--load-format", "dummy", "--hf-overrides", json.dumps({"text_config": huge})]
    line = fail_to_load(tessera, miniature, *flags)
    assert "memory" in line
    assert "GiB" in line


def test_a_port_in_use_is_noticed_before_the_model(tessera, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        result = run(tessera, "serve", tmp_path / "absent", "--port", port)
    version, *rest = result.stderr.splitlines()
    assert "tessera: version" in version
    assert rest == [failure_line(result)]
    assert f"port {port} is already in use" in result.stderr
    assert "--port" in result.stderr


@pytest.mark.parametrize(
    ("variable", "flags", "host"),
    [
        ("", [], "127.0.0.1"),
        ("127.0.0.2", [], "127.0.0.2"),
        ("127.0.0.2", ["--host", "127.0.0.3"], "127.0.0.3"),
    ],
)
def test_the_default_host(tessera, miniature, variable, flags, host):
    env = os.environ | {"TESSERA_HOST": variable}
    with Server(tessera, "serve", miniature, *flags, env=env) as server:
        assert (server.host, server.request("GET", "/health").status) == (host, 200)


@pytest.mark.parametrize("names", [[DEFAULT, FALLBACK], [FALLBACK]])
def test_the_default_model_and_its_fallback(tessera, hub, names):
    hub.names = names
    with Server(tessera, "serve", env=hub.env) as server:
        assert server.chat().model == names[0]
        said = any(DEFAULT in line and FALLBACK in line for line in server.log)
        assert said == (DEFAULT not in names)


def test_a_named_model_is_never_replaced(tessera, hub):
    hub.names = [FALLBACK]
    assert DEFAULT in failure_line(run(tessera, "serve", DEFAULT, "--port", 0, env=hub.env))
    assert all(DEFAULT in request.subject for request in hub.requests)


def test_a_broken_default_is_not_replaced(tessera, hub):
    hub.names = [DEFAULT, FALLBACK]
    hub.files["config.json"] = b"{"
    result = run(tessera, "serve", "--port", 0, env=hub.env)
    assert "config.json" in failure_line(result)
    assert FALLBACK not in result.stderr


def test_while_loading_health_says_503_and_a_signal_ends_it(tessera, hub):
    asked, released = threading.Event(), threading.Event()

    def stall(reply):
        asked.set()
        released.wait(PATIENCE)
        return reply

    hub.faults["revision"].append(stall)
    with socket.socket() as reserved:  # bound, so that the port stays ours, but not listening
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with subprocess.Popen([tessera, "serve", REPO, f"--port={port}"], env=hub.env) as process:
            try:
                assert asked.wait(PATIENCE)
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with pytest.raises(urllib.error.HTTPError, match="503"):
                    direct.open(f"http://127.0.0.1:{port}/health", timeout=PATIENCE)
                assert b"<title>" in direct.open(f"http://127.0.0.1:{port}/").read()
            finally:
                process.terminate()
                status = process.wait(PATIENCE)
                released.set()
    assert status == 143
