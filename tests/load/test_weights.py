"""Checkpoints in other types than BF16, and ones whose tensors do not fit their config."""

import json
import shutil
from pathlib import Path

import pytest
from accuracy import engine
from accuracy.metrics import TOLERANCE, worst_error
from edited import read_tensors
from safetensors.numpy import load_file, save_file

TINY_MOE = Path(__file__).parents[1] / "fixtures/tiny-moe"
EXPECTED = load_file(TINY_MOE / "expected.safetensors")
ROUTER = "model.language_model.layers.0.mlp.gate.weight"


@pytest.fixture
def tensors():
    """The tiny MoE's, widened to F32."""
    return {name: stored.values() for name, stored in read_tensors(TINY_MOE).items()}


def run(build_dir, folder, tensors):
    shutil.copy(TINY_MOE / "config.json", folder)
    save_file(tensors, folder / "model.safetensors")
    return engine.logprobs(build_dir, folder, EXPECTED["tokens"], dtype="float32")


@pytest.mark.parametrize("narrowed", ["nothing", "gate", "."])
def test_f32_f16_and_fused_pairs_of_both_match(build_dir, tmp_path, tensors, narrowed):
    """F16 holds the BF16 matrices exactly, but for values below 2**-17."""
    stored = {
        name: x.astype("<f2") if narrowed in name and x.ndim > 1 else x
        for name, x in tensors.items()
    }
    assert worst_error(EXPECTED["logprobs"], run(build_dir, tmp_path, stored)) <= TOLERANCE


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: None, f"lacks the tensor {ROUTER};"),
        (lambda x: x[:3], rf"{ROUTER} has the shape \[3, "),
        (lambda x: x.reshape(-1), f"{ROUTER} has the shape"),
        (lambda x: x.astype("i1"), f"{ROUTER} is stored as I8;"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_by_name(build_dir, tmp_path, tensors, change, words):
    tensors[ROUTER] = change(tensors[ROUTER])
    with pytest.raises(AssertionError, match=words):
        run(build_dir, tmp_path, {name: x for name, x in tensors.items() if x is not None})


def test_the_benchmarks_geometry_is_the_published_one(qwen_data):
    ours = json.loads((Path(__file__).parents[2] / "bench/35b-geometry/config.json").read_text())
    theirs = json.loads((qwen_data / "configs/Qwen3.5-35B-A3B.config.json").read_text())
    del ours["architectures"]
    assert ours.pop("rope_parameters").items() <= theirs["text_config"]["rope_parameters"].items()
    assert ours.items() <= theirs["text_config"].items()
