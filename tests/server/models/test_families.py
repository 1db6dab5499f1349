"""Each family, served: with the prefix cache and with drafts. And plans of their real sizes."""

import json
from pathlib import Path

import pytest
from accuracy.metrics import TOLERANCE
from caching import (
    EXACTLY,
    NO_DRAFTS,
    TEXT,
    TWO_SOCKETS,
    complete,
    random_ids,
    scores,
    scores_from_scratch,
)
from families import FAMILIES, FIXTURES, as_gguf, as_saved, config_of, write_gguf
from safetensors.numpy import load_file
from serving import Server, failure_line, run, servable

SNC3 = Path(__file__).parents[3] / "topologies/2x6980p-snc3.xml"
NEXT = "tiny-qwen3-next"
UNEVEN = ["--dtype", "float32", "--topology", "pack:2 numa:2 core:1 pu:1", "--threads", "3"]

each_family = pytest.mark.parametrize("name", FAMILIES)


@pytest.fixture
def model(name, tmp_path):
    return servable(FIXTURES / name, tmp_path)


@pytest.fixture
def expected(name):
    return load_file(FIXTURES / name / "expected.safetensors")


def drafting(method):
    config = {"method": method, "num_speculative_tokens": 3, "adaptive": False}
    config |= {"prompt_lookup_min": 1} if method == "ngram" else {}
    return ["--speculative-config", json.dumps(config)]


def checked_reply(server, prompt, count):
    """Its logprobs must be those of one prefill, which takes no draft and no cached prefix."""
    fields = {"temperature": 0, "ignore_eos": True, "logprobs": 0, "return_token_ids": True}
    choice = server.post(TEXT, prompt=prompt, max_tokens=count, **fields)["choices"][0]
    exact = scores_from_scratch(server, prompt, choice["token_ids"])
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(exact, abs=TOLERANCE)
    return choice["token_ids"]


@each_family
def test_a_prefix_from_memory_or_from_the_disk_gives_transformers_logprobs(
    tessera, model, expected, tmp_path
):
    """The second server has other threads, and goes on from the first's files."""

    def computed(server, length):
        turn = complete(server, expected["tokens"][:length].tolist(), max_tokens=1)
        row = expected["logprobs"][length - 1]
        assert turn.reply == [row.argmax()]
        assert scores(turn) == pytest.approx([row.max()], abs=TOLERANCE)
        return turn.computed

    command = ["serve", model, "--prefix-cache-dir", tmp_path / "prefixes"]
    with Server(tessera, *command, *TWO_SOCKETS) as server:
        assert computed(server, 100) == 100
        assert computed(server, 140) <= 41
    with Server(tessera, *command, *UNEVEN) as server:
        assert computed(server, 173) <= 34
        assert server.metrics()["prefix_cache_disk_hits_total"] >= 139


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (
            "tiny-granite",
            {"embedding_multiplier": 2, "attention_multiplier": 0.2, "residual_multiplier": 1},
        ),
        ("tiny-qwen3-moe", {"norm_topk_prob": True}),
        (NEXT, {"norm_topk_prob": False, "partial_rotary_factor": 0.25}),
    ],
)
def test_configs_that_compute_otherwise_share_no_files(tessera, model, tmp_path, changes):
    def computed(**overrides):
        flags = [
            "--prefix-cache-dir",
            tmp_path / "prefixes",
            "--hf-overrides",
            json.dumps(overrides),
        ]
        with Server(tessera, "serve", model, *EXACTLY, *flags) as server:
            return complete(server, random_ids(300, 1)).computed

    assert computed() == 300
    for key, value in changes.items():
        assert computed(**{key: value}) == 300, key
    assert computed() == 1


def drafted(server):
    return server.metrics().get("spec_decode_num_draft_tokens_total", 0)


@pytest.mark.parametrize(("name", "method"), [*((n, "ngram") for n in FAMILIES), (NEXT, "mtp")])
def test_drafts_change_no_reply(tessera, name, model, method):
    """The prompt has every token, so an n-gram always matches."""
    prompt = list(range(config_of(name)["vocab_size"]))
    with Server(tessera, "serve", model, *EXACTLY, *drafting(method)) as server:
        reply = checked_reply(server, prompt, 20)
        checked_reply(server, prompt + reply + prompt[:9], 20)
        assert server.metrics()["prefix_cache_hits_total"] >= len(prompt)
        assert drafted(server) > 0


@pytest.mark.parametrize("name", [NEXT])
def test_the_mtp_layer_in_gguf_drafts_as_the_published_one(tessera, model, tmp_path):
    def counts(source):
        with Server(tessera, "serve", source, *EXACTLY, *drafting("mtp")) as server:
            reply = checked_reply(server, random_ids(9, 3), 600)
            return reply, drafted(server), server.metrics()["spec_decode_num_accepted_tokens_total"]

    *_, accepted = published = counts(model)
    assert accepted > 0
    assert counts(write_gguf(tmp_path / "model.gguf", NEXT, *as_gguf(NEXT))) == published


@pytest.mark.parametrize("name", [NEXT])
def test_a_checkpoint_that_has_lost_its_mtp_layer_cannot_draft_with_it(tessera, model):
    (model / "model.safetensors").unlink()
    as_saved(NEXT, original_format=True).write(model)
    assert "has no MTP head" in failure_line(run(tessera, "serve", model, *drafting("mtp")))


def sizes(hidden, layers, heads, kv_heads, head, vocabulary=151_936, **more):
    return more | {
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head,
        "vocab_size": vocabulary,
    }


def experts(count, taken, width):
    return {"num_experts": count, "num_experts_per_tok": taken, "moe_intermediate_size": width}


# What turns each fixture's config into a published model's. Then that model's parameters, and those
# in the matrices that a token reads, as transformers counts them.
REAL = {
    "tiny-granite": (
        sizes(1024, 24, 16, 8, 64, 49_155, intermediate_size=512)
        | {"num_local_experts": 32, "num_experts_per_tok": 8},
        1_334_628_352,
        428_608_512,
    ),
    "tiny-qwen3": (
        sizes(4096, 36, 32, 8, 128, intermediate_size=12_288, tie_word_embeddings=False),
        8_190_735_360,
        7_568_097_280,
    ),
    "tiny-qwen3-moe": (
        sizes(2048, 48, 32, 4, 128, **experts(128, 8, 768)),
        30_532_122_624,
        3_041_656_832,
    ),
    NEXT: (
        sizes(2048, 48, 16, 2, 256, **experts(512, 10, 512))
        | {"shared_expert_intermediate_size": 512, "full_attention_interval": 4}
        | {"linear_num_key_heads": 16, "linear_key_head_dim": 128, "partial_rotary_factor": 0.25}
        | {"linear_num_value_heads": 32, "linear_value_head_dim": 128},
        79_674_391_296,
        3_563_552_768,
    ),
}
each_real_size = pytest.mark.parametrize(
    "name", REAL, ids=["granite-3.1-1b-a400m", "Qwen3-8B", "Qwen3-30B-A3B", "Qwen3-Next-80B-A3B"]
)


@pytest.fixture
def geometry(name, tmp_path):
    """A folder with nothing but the config."""
    config = config_of(name) | REAL[name][0]
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def plan(tessera, *arguments):
    result = run(tessera, "plan", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def total(report, column):
    return sum(node[column] for node in report["nodes"])


@each_real_size
def test_a_plan_counts_the_real_models_bytes(tessera, geometry, name):
    _, parameters, read = REAL[name]
    state = 2 * 36 * 32 * 128 * 128 * 4 if name == NEXT else 0  # it is read and written
    report = plan(tessera, geometry, "--topology", SNC3, "--placement", "layer", *NO_DRAFTS)
    assert total(report, "weight_bytes") == pytest.approx(2 * parameters, rel=0.005)
    assert total(report, "bytes_per_token") == pytest.approx(2 * read + state, rel=0.01)

    sliced = plan(tessera, geometry, "--topology", SNC3, "--placement", "slice")
    assert [node["slice"] for node in sliced["nodes"]] == [0, 0, 0, 1, 1, 1]
    assert all(each["predicted_tokens_per_second"] > 0 for each in sliced["strategies"].values())

    flags = ["--quantization", "int8", "--dense-quantization", "int8", "--placement", "layer"]
    quantized = plan(tessera, geometry, "--topology", SNC3, *flags, *NO_DRAFTS)
    assert 0.53 < total(quantized, "weight_bytes") / (2 * parameters) < 0.58


@each_real_size
def test_random_weights_run_at_the_real_widths(tessera, geometry, name):
    """The number of layers, of tokens and of experts is cut, to save time."""
    cut = {"num_hidden_layers": 1, "vocab_size": 1003}
    if name == NEXT:
        cut |= {"num_hidden_layers": 2, "full_attention_interval": 2}
    if "num_experts" in REAL[name][0]:
        cut["num_experts"] = 12
    flags = ["--load-format", "dummy", "--hf-overrides", json.dumps(cut), "--max-model-len", 128]
    flags += drafting("mtp") if name == NEXT else []
    with Server(tessera, "serve", geometry, "--dtype", "float32", *flags) as server:
        checked_reply(server, random_ids(12, 5), 4)
        assert (drafted(server) > 0) == (name == NEXT)
