"""Weights in activation order. The C tests compare the fixtures with their makers' decoders."""

import re
from pathlib import Path

import numpy as np
import pytest
from accuracy import engine
from accuracy.metrics import TOLERANCE, worst_error
from edited import Checkpoint, Stored
from safetensors.numpy import load_file

QUANTIZED = Path(__file__).parents[1] / "fixtures/quantized"
LAYER = "model.language_model.layers.1"
MODULES = ["mlp.experts.2.up_proj", "mlp.experts.2.down_proj", "self_attn.o_proj"]


def with_last(index, group):
    return Stored.of("I32", [*index.values()[:-1], group])


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("name", ["ordered-ct-w4a16", "ordered-gptq"])
def test_a_damaged_group_index_is_refused_with_its_file(build_dir, tmp_path, name, module):
    checkpoint = Checkpoint(QUANTIZED / name)
    ((tensor, index),) = checkpoint.matching(f"{LAYER}.{module}.*g_idx").items()
    damaged = {
        "puts a column in group 1000000": with_last(index, 10**6),
        "puts a column in group -1": with_last(index, -1),
        "puts more than": with_last(index, index.values()[-1] ^ 1),
        "has the shape": index.resized([index.shape[0] - 1]),
        "is stored as F32": Stored("F32", index.shape, index.data),
        "; download it again": None,
    }
    for words, stored in damaged.items():
        checkpoint.tensors[tensor] = stored
        if stored is None:
            del checkpoint.tensors[tensor]
        message = rf"model-0\.safetensors: .*the tensor {re.escape(tensor)} ?{words}"
        with pytest.raises(engine.RefusedError, match=message):
            engine.logprobs(build_dir, checkpoint.write(tmp_path), [1])


def test_an_unset_index_is_in_order(build_dir, tmp_path):
    checkpoint = Checkpoint(QUANTIZED / "ct-w4a16-zeros")
    for group in checkpoint.quantization["config_groups"].values():
        group["weights"]["actorder"] = "dynamic"
    for name, codes in checkpoint.matching("weight_packed").items():
        unset = Stored.of("I32", np.full(8 * codes.shape[1], -1))
        checkpoint.tensors[name.replace("packed", "g_idx")] = unset
    expected = load_file(QUANTIZED / "ct-w4a16-zeros/expected.safetensors")
    folder = checkpoint.write(tmp_path)
    rows = engine.logprobs(build_dir, folder, expected["tokens"], dtype="float32")
    assert worst_error(expected["logprobs"], rows) <= TOLERANCE


def test_the_weights_stay_in_4_bits(build_dir, tmp_path):
    """Beside the codes of a plain checkpoint, a matrix has 16 bits for each column."""
    checkpoint = Checkpoint(QUANTIZED / "ordered-ct-w4a16")
    for name in checkpoint.matching("up_proj.weight_g_idx"):
        checkpoint.tensors[name] = checkpoint.tensors[name.replace("up_proj", "gate_proj")]
    ordered = engine.weight_bytes(build_dir, checkpoint.write(tmp_path))
    for group in checkpoint.quantization["config_groups"].values():
        group["weights"]["actorder"] = None
    plain = engine.weight_bytes(build_dir, checkpoint.write(tmp_path))
    indices = checkpoint.matching(r"^(?!.*(up_proj|experts.*down_proj)).*g_idx").values()
    assert 0 < ordered - plain <= 2 * sum(index.shape[0] for index in indices)
