"""A model that Tessera cannot run is refused before its weights are downloaded."""

import json
from dataclasses import replace

import gguf
import gguf_files
import pytest
from files.mock_hub import REPO, answer, cut
from serving import failure_line, run

GGUF = "model-Q8_0.gguf"
COMMANDS = [
    ["serve", "--port", 0],
    ["generate", "--prompt", "x"],
    ["chat"],
    ["plan"],
    ["bench"],
    ["tune", "--output", "/dev/null"],
]


def refuse(tessera, hub, command=COMMANDS[0]):
    return failure_line(run(tessera, command[0], REPO, *command[1:], env=hub.env))


def assert_lists_the_families(line):
    cause, _, remedy = line.partition("; ")
    assert "gpt2" in cause.lower()
    assert "qwen3" in remedy.lower()
    assert "llama" in remedy.lower()


@pytest.fixture
def header_bytes(hub, tmp_path):
    """Leaves on the Hub only a GGUF file of GPT-2, whose header takes several reads."""
    keys = {"tokenizer.ggml.tokens": [f"token {i}" for i in range(20_000)]}
    embedding = gguf_files.random_tensor(gguf.GGMLQuantizationType.Q8_0, 20_000, 256)
    path = gguf_files.write(tmp_path / GGUF, "gpt2", keys, {"token_embd.weight": embedding})
    hub.files = {GGUF: path.read_bytes()}
    return path.stat().st_size - embedding[1].nbytes


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_safetensors_of_another_family(tessera, hub, command):
    config = {"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2"}
    hub.files["config.json"] = json.dumps(config).encode()
    assert_lists_the_families(refuse(tessera, hub, command))
    assert "config.json" in hub.downloads()
    assert [each for each in hub.requests if "safetensors" in each.subject] == []


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_gguf_of_another_family(tessera, hub, header_bytes, command):
    assert_lists_the_families(refuse(tessera, hub, command))
    assert hub.downloads() == []
    furthest = max(each.last_byte for each in hub.requests if each.subject == GGUF)
    assert furthest < 1.5 * header_bytes + 2**16 < len(hub.files[GGUF]) / 8


@pytest.mark.usefixtures("header_bytes")
@pytest.mark.parametrize("heeds_ranges", [True, False])
def test_a_header_comes_through_interruptions(tessera, hub, heeds_ranges):
    """No answer gets past the first MiB, so a client that waits for more tries again."""
    hub.heeds_ranges = heeds_ranges
    hub.faults[GGUF] = [cut(1000), answer(503, headers={"Retry-After": "0"}), cut(70_000)]
    hub.faults[GGUF] += [cut(2**20)] * 20
    result = run(tessera, "plan", REPO, env=hub.env)
    assert_lists_the_families(failure_line(result))
    assert result.stderr.count("trying again") == 2
    assert hub.downloads() == []


@pytest.mark.usefixtures("header_bytes")
def test_a_header_that_is_damaged_on_the_way_is_fetched_again(tessera, hub):
    hub.faults[GGUF] = [lambda reply: replace(reply, body=bytes(len(reply.body)))]
    assert_lists_the_families(refuse(tessera, hub))
    assert hub.downloads() == []


def test_a_supported_gguf_model_has_its_header_read_only_once(tessera, hub, miniature_gguf):
    hub.files = {GGUF: miniature_gguf.read_bytes()}
    command = ["generate", REPO, "--prompt", "x", "--max-tokens", 1]
    assert run(tessera, *command, env=hub.env).returncode == 0
    assert hub.downloads() == [GGUF]
    hub.requests.clear()
    assert run(tessera, *command, env=hub.env).returncode == 0
    assert hub.ranges(GGUF) == []
