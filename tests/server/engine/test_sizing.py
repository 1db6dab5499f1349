"""What `tessera plan` says that a server needs, against what Linux reports and the files hold."""

import json
import random
import re
import shutil
import struct
from pathlib import Path

import pytest
from serving import Server, run

TOP = Path(__file__).parents[3]
FIXTURES, GEOMETRY = TOP / "tests/fixtures", TOP / "bench/35b-geometry"
MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def plan(tessera):
    def make(*arguments):
        result = run(tessera, "plan", *arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return make


def machine(size):
    return ["--topology", f"numa:1(memory={size}) core:2 pu:1"]


def peak_and_present(server):
    process = Path(f"/proc/{server.process.pid}")
    if re.search(r"lib[at]san", (process / "maps").read_text()):
        pytest.skip("a sanitizer has memory of its own")
    sizes = re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", (process / "status").read_text())
    return [1024 * int(size) for size in sizes]


def test_loading_takes_little_more_memory_than_it_leaves(tessera, copy):
    """The embedding and the head become a hole in a file, which no page cache holds yet."""
    rows, size = 1 << 19, 128 * MIB
    names = ["lm_head.weight", "model.language_model.embed_tokens.weight"]
    tensors = {
        name: {"dtype": "BF16", "shape": [rows, 128], "data_offsets": [i * size, (i + 1) * size]}
        for i, name in enumerate(names)
    }
    header = json.dumps(tensors).encode()
    with (copy / "large.safetensors").open("wb") as file:
        file.truncate(file.write(struct.pack("<Q", len(header)) + header) + 2 * size)
    index = json.loads((copy / "model.safetensors.index.json").read_text())
    index["weight_map"] |= dict.fromkeys(names, "large.safetensors")
    (copy / "model.safetensors.index.json").write_text(json.dumps(index))

    overrides = json.dumps({"text_config": {"vocab_size": rows}})
    with Server(tessera, "serve", copy, "--hf-overrides", overrides, "--threads", 2) as server:
        peak, present = peak_and_present(server)
    assert 2 * size < present <= peak < 1.05 * present


def test_the_total_is_within_a_tenth_of_the_peak_with_the_caches_full(tessera, plan, tmp_path):
    """The requests' budget is as small as it can be, since these requests do not fill it."""
    config = json.loads((GEOMETRY / "config.json").read_text())
    config |= {"vocab_size": 512, "hidden_size": 64, "num_hidden_layers": 4, "num_experts": 8}
    config |= {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
    config |= {"num_key_value_heads": 16}
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = [tmp_path, "--load-format", "dummy", "--threads", 1, "--max-model-len", 256]
    flags += ["--max-num-seqs", 8, "--max-num-batched-tokens", 128]
    flags += ["--prefix-cache-memory-bytes", "560M", "--request-memory-bytes", "16M"]
    full = plan(*flags)["memory"]["full_bytes"]
    assert full["recurrent_state"] + full["kv_cache"] + full["prefix_cache"] > 0.8 * full["total"]

    rng = random.Random(0)
    with Server(tessera, "serve", *flags) as server:
        for length in [250] + [16] * 13:
            prompts = [rng.choices(range(512), k=length) for _ in range(8)]
            server.post("/v1/completions", prompt=prompts, max_tokens=4, ignore_eos=True)
        peak, _ = peak_and_present(server)
    assert full["total"] == pytest.approx(peak, rel=0.1)


def test_the_parts_follow_from_the_geometry(plan):
    flags = ["--max-num-seqs", 4, "--max-model-len", "32K", "--prefix-cache-memory-bytes", "3G"]
    memory = plan(GEOMETRY, *machine("200GiB"), *flags, "--request-memory-bytes", "1G")["memory"]
    full, least = memory["full_bytes"], memory["least_bytes"]
    kv = 32768 * 11 * 2 * 2 * 256 * 2  # tokens, layers with MTP's, K and V, heads, their size, BF16
    state = 30 * 32 * 128 * 128 * 4  # and the convolution's few inputs
    assert (least["kv_cache"], full["kv_cache"]) == (kv, 4 * kv)
    assert state < least["recurrent_state"] == full["recurrent_state"] / 4 < 1.1 * state
    assert (full["prefix_cache"], full["requests"]) == (3 * GIB, GIB)
    assert full["response_store"] == GIB // 8
    for column in full, least:
        assert column.pop("total") == sum(column.values())


@pytest.mark.parametrize("model", [GEOMETRY, FIXTURES / "miniature"])
def test_the_least_is_enough_and_is_given_when_nothing_fits(plan, model):
    report = plan(model, *machine("16MiB"))
    memory = report["memory"]
    assert report["refusal"]
    assert memory["full_bytes"] is None
    least = memory["least_bytes"]["total"]
    flags = ["--max-num-seqs", 1, "--kv-cache-memory-bytes", memory["least_kv_cache_memory_bytes"]]
    tight = plan(model, *machine(least), *flags)
    assert tight["max_model_len"] == memory["least_context"] == 262144
    assert 0.95 * least < tight["memory"]["full_bytes"]["total"] <= least + MIB
    assert plan(model, *machine(least // 2), *flags)["refusal"]


def test_a_response_store_takes_its_room_from_the_caches(plan):
    flags = [GEOMETRY, *machine("100GiB"), "--responses-store-bytes"]
    full = plan(*flags, "20G")["memory"]["full_bytes"]
    assert full["response_store"] == 20 * GIB
    assert full["total"] <= 100 * GIB
    assert "lower --responses-store-bytes" in plan(*flags, "50G")["refusal"]


def test_images_count_only_for_a_model_that_sees(plan, miniature):
    flags = [miniature, *machine("64GiB"), "--mm-processor-cache-gb", 2]
    sees, blind = (
        plan(*flags, *more)["memory"]["full_bytes"] for more in ([], ["--language-model-only"])
    )
    assert sees["image_cache"] == 2 * GIB
    assert sees["vision_tower"] > 0
    assert blind["image_cache"] == blind["vision_tower"] == 0
    assert "--mm-processor-cache-gb" in plan(miniature, *machine("1GiB"), *flags[-2:])["refusal"]


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("awq", 4),
        ("gptq-v1", 4),
        ("ct-w4a16", 4),
        ("ct-w8a16", 8),
        ("fp8-block", 8),
        ("ct-nvfp4", 4),
        ("quark-mxfp4", 4),
    ],
)
def test_without_the_weights_the_config_tells_their_size(plan, tmp_path, name, bits):
    source = FIXTURES / "quantized" / name
    assert plan(source)["memory"]["weight_formats"] == "files"
    for path in source.glob("*quant*.json"):
        shutil.copy(path, tmp_path)
    config = json.loads((GEOMETRY / "config.json").read_text())
    own = json.loads((source / "config.json").read_text())
    config |= {key: value for key, value in own.items() if key == "quantization_config"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    plain, told = (plan(model)["memory"] for model in (GEOMETRY, tmp_path))
    assert (plain["weight_formats"], told["weight_formats"]) == ("assumed", "config")
    saved = plain["least_bytes"]["weights"] - told["least_bytes"]["weights"]
    experts = 40 * 256 * 3 * 2048 * 512
    assert bits < 16 - 8 * saved / experts <= bits + 0.5  # with the scales


def test_the_table_has_the_figures_of_the_json(tessera, plan):
    flags = [GEOMETRY, *machine("64GiB"), "-q", "int4"]
    memory, text = plan(*flags)["memory"], run(tessera, "plan", *flags).stdout
    assert 18 * GIB < memory["least_bytes"]["weights"] < 23 * GIB
    for label, key in [("weights", "weights"), ("KV cache", "kv_cache"), ("total", "total")]:
        full, least = (memory[column][key] / GIB for column in ("full_bytes", "least_bytes"))
        assert re.search(rf"^{label} +{full:.2f} +{least:.2f}\b", text, re.MULTILINE)
