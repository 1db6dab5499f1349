"""GGUF weights, in files that the `gguf` package makes from the tiny checkpoints."""

import json
import re
import subprocess
from pathlib import Path

import gguf
import gguf_files
import numpy as np
import pytest
from accuracy import engine
from accuracy.metrics import TOLERANCE, worst_error
from edited import read_tensors
from gguf import GGMLQuantizationType as Type
from gguf_files import random_tensor
from safetensors.numpy import load_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
K_QUANTS = FIXTURES / "quantized/gguf-k-quants"
LOW_BITS = FIXTURES / "quantized/gguf-low-bits/model.gguf"
UP = "blk.1.ffn_up_exps.weight"  # [3, 256, 512]


def assert_matches(build_dir, path, fixture):
    expected = load_file(fixture / "expected.safetensors")
    rows = engine.logprobs(build_dir, path, expected["tokens"], dtype="float32")
    assert worst_error(expected["logprobs"], rows) <= TOLERANCE


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        (UP, None),
        (UP, random_tensor(Type.Q4_K, 3, 512, 256)),
        (UP, random_tensor(Type.Q4_K, 2, 256, 512)),
        (UP, random_tensor(Type.Q4_K, 768, 512)),
        (UP, random_tensor(Type.Q8_K, 3, 256, 512)),
        (UP, random_tensor(Type.NVFP4, 3, 256, 512)),
        (UP, random_tensor(Type.I8, 3, 256, 512)),
        ("blk.0.ssm_a", None),
        ("blk.0.ssm_dt.bias", random_tensor(Type.F32, 2)),
        ("blk.1.ffn_up_exps.scale", random_tensor(Type.F32, 3)),
        ("blk.1.post_ffw_norm.weight", random_tensor(Type.F32, 512)),
        ("position_embd.weight", random_tensor(Type.F32, 4, 512)),
    ],
)
def test_a_tensor_is_refused_by_name(build_dir, path, name, tensor):
    keys, tensors = gguf_files.read(K_QUANTS / "model.gguf")
    tensors = {n: x for n, x in (tensors | {name: tensor}).items() if x}
    with pytest.raises(engine.RefusedError, match=re.escape(name) + ".*; "):
        engine.logprobs(build_dir, gguf_files.write(path, "qwen35moe", keys, tensors), [1])


def test_a_file_of_few_bits_that_is_cut_short(build_dir, path):
    data = LOW_BITS.read_bytes()
    for tensor in {t.tensor_type: t for t in gguf.GGUFReader(LOW_BITS).tensors}.values():
        path.write_bytes(data[: tensor.data_offset + tensor.n_bytes - 1])
        with pytest.raises(engine.RefusedError, match=re.escape(str(path)) + ".*(truncated|short)"):
            engine.logprobs(build_dir, path, [1])


@pytest.mark.parametrize(
    ("name", "label", "cause"),
    [
        ("blk.1.attn_q.weight", Type.Q3_K, "belongs at"),
        ("blk.1.attn_v.weight", Type.IQ1_S, "belongs at"),
        ("blk.0.attn_qkv.weight", Type.Q3_K, "infinite or NaN"),  # IQ3_S has the same size
        ("blk.1.attn_output.weight", Type.TQ2_0, "infinite or NaN"),  # and so has IQ2_XXS
        ("blk.0.ffn_down_shexp.weight", Type.IQ3_S, "not whole IQ3_S blocks"),
    ],
)
def test_a_tensor_with_the_wrong_type(build_dir, path, name, label, cause):
    path.write_bytes(LOW_BITS.read_bytes())
    reader = gguf.GGUFReader(path, "r+")
    next(t for t in reader.tensors if t.name == name).field.parts[4][0] = label
    reader.data.flush()
    with pytest.raises(engine.RefusedError, match=cause) as refusal:
        engine.logprobs(build_dir, path, [1])
    assert str(path) in str(refusal.value)


def test_the_log_says_which_types_are_widened(build_dir):
    command = [build_dir / "tessera", "bench", LOW_BITS, "--threads", "1", "--repeats", "1"]
    command += ["--input-len", "4", "--output-len", "2", "--concurrency", "1", "--spell", "0.001"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    line = next(line for line in log.splitlines() if "wider in memory" in line)
    widened = set(re.findall(r"(\w+) from [\d.]+ MiB to [\d.]+ MiB", line))
    assert widened >= {"IQ1_M", "IQ1_S", "TQ1_0"}
    assert not widened & {"IQ2_XXS", "TQ2_0"}  # the others share a matrix with another type


def test_split_files_with_one_layers_gate_and_up_fused(build_dir, path):
    keys, tensors = gguf_files.read(K_QUANTS / "model.gguf")
    (kind, gate), (_, up) = (tensors.pop(f"blk.0.ffn_{n}_exps.weight") for n in ("gate", "up"))
    tensors["blk.0.ffn_gate_up_exps.weight"] = kind, np.concatenate([gate, up], 1)
    first = gguf_files.write(path, "qwen35moe", keys, tensors, split_max_tensors=10)
    assert_matches(build_dir, first, K_QUANTS)


def test_delta_inputs_that_the_converter_has_joined(build_dir, path):
    keys, tensors = gguf_files.read(FIXTURES / "converted/ollama-tiny-vision-moe")
    for first, second in [("attn_qkv", "attn_gate"), ("ssm_beta", "ssm_alpha")]:
        (kind, a), (_, b) = (tensors.pop(f"blk.0.{name}.weight") for name in (first, second))
        tensors[f"blk.0.{first}_{second.split('_')[1]}.weight"] = kind, np.concatenate([a, b])
    kept = {name: value for name, value in keys.items() if value[0] != []}
    expected = engine.logprobs(build_dir, FIXTURES / "tiny-vision-moe", range(16), dtype="float32")
    joined = gguf_files.write(path, "qwen35moe", kept, tensors)
    rows = engine.logprobs(build_dir, joined, range(16), dtype="float32")
    assert worst_error(expected, rows) <= TOLERANCE


def test_llamas_queries_and_keys_are_paired_for_rope(build_dir, path):
    """The converter interleaves the two halves of each head."""
    source = FIXTURES / "tiny-llama"
    config, tensors = json.loads((source / "config.json").read_text()), {}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in read_tensors(source).items():
        values = stored.values()
        if "q_proj" in name or "k_proj" in name:
            halves = values.reshape(-1, 2, config["head_dim"] // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        tensors[names.get_name(name, try_suffixes=[".weight"])] = Type.F32, values
    gguf_files.write(path, "llama", gguf_files.geometry_keys(config), tensors)
    assert_matches(build_dir, path, source)
