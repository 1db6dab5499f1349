"""Quantized experts in one tensor for each layer, and NVFP4 experts that were never calibrated."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from accuracy import engine
from accuracy.metrics import TOLERANCE, worst_error
from edited import Checkpoint, Stored
from safetensors.numpy import load_file

QUANTIZED = Path(__file__).parents[1] / "fixtures/quantized"
EXPERTS = "model.language_model.layers.0.mlp.experts"
FUSED = f"{EXPERTS}.gate_up_proj"

# From a module's suffix to what follows a stack's name.
SPELLINGS = {
    "module": lambda suffix: f".{suffix}",
    "modelopt": lambda suffix: "" if suffix == "weight" else f"_{suffix}",
    "short": lambda suffix: re.sub("^_weight", "", f"_{suffix}"),
}


@pytest.fixture
def checkpoint(name):
    return Checkpoint(QUANTIZED / name)


@pytest.fixture
def expected(name):
    return load_file(QUANTIZED / name / "expected.safetensors")


@pytest.fixture
def run(build_dir, tmp_path, checkpoint, expected):
    tokens = expected["tokens"]
    return lambda: engine.logprobs(build_dir, checkpoint.write(tmp_path), tokens, dtype="float32")


def stack(checkpoint, spelling, fuses=True, pattern=r"\.experts\."):
    """Each expert keeps its bytes. Fusing puts an up's rows, or its one scale, after its gate's."""
    stacks = defaultdict(lambda: defaultdict(list))
    for name, tensor in checkpoint.matching(pattern).items():
        parent, expert, part, suffix = name.rsplit(".", 3)
        part = "gate_up_proj" if fuses and part != "down_proj" else part
        stacks[f"{parent}.{part}{SPELLINGS[spelling](suffix)}"][expert].append(tensor)
        del checkpoint.tensors[name]
    for name, experts in stacks.items():
        parts = experts["0"]
        rows, *rest = parts[0].shape or [1]
        data = b"".join(tensor.data for each in experts.values() for tensor in each)
        checkpoint.tensors[name] = Stored(
            parts[0].dtype, [len(experts), len(parts) * rows, *rest], data
        )


@pytest.mark.parametrize(
    ("name", "spelling", "fuses"),
    [
        ("ct-nvfp4", "short", True),
        ("ct-nvfp4", "module", True),
        ("ct-nvfp4", "short", False),
        ("modelopt-nvfp4", "modelopt", True),
        ("modelopt-nvfp4", "short", True),
        ("ct-mxfp4", "short", True),
        ("quark-mxfp4", "modelopt", True),
        ("ct-fp8", "short", True),
        ("ct-w4a16", "short", True),
        ("ct-w4a16-zeros", "module", True),
        ("ct-w8a16", "short", True),
        ("ct-w8a8", "modelopt", True),
    ],
)
def test_stacked_experts_equal_those_that_their_maker_decoded(
    run, checkpoint, expected, spelling, fuses
):
    stack(checkpoint, spelling, fuses)
    assert worst_error(expected["logprobs"], run()) <= TOLERANCE


@pytest.mark.parametrize("name", ["ordered-ct-w4a16"])
def test_a_stack_has_an_activation_order_for_each_expert(run, checkpoint):
    for name in checkpoint.matching(f"{EXPERTS}.*up_proj.weight_g_idx"):
        checkpoint.tensors[name] = checkpoint.tensors[name.replace("up_proj", "gate_proj")]
    one_by_one = run()
    for name in checkpoint.matching(f"{EXPERTS}.*up_proj.weight_g_idx"):
        del checkpoint.tensors[name]
    stack(checkpoint, "short", pattern=EXPERTS)
    assert np.array_equal(one_by_one, run())


def assert_refused(run, words):
    with pytest.raises(engine.RefusedError, match=rf"model-0\.safetensors: .*{re.escape(words)}"):
        run()


@pytest.mark.parametrize("name", ["stacked-fp8", "stacked-modelopt"])
def test_a_stack_that_is_cut_short_or_lacks_a_scale(run, checkpoint):
    for name, tensor in checkpoint.matching(f"{FUSED}(?!_input)").items():
        checkpoint.tensors[name] = tensor.resized([tensor.shape[0] - 1, *tensor.shape[1:]])
        assert_refused(run, f"{name} has the shape")
        del checkpoint.tensors[name]
        with pytest.raises(engine.RefusedError, match=rf"lacks the tensor {name}[; ]"):
            run()
        checkpoint.tensors[name] = tensor


@pytest.mark.parametrize("name", ["stacked-fp8", "stacked-modelopt", "ordered-gptq"])
def test_a_truncated_file(build_dir, tmp_path, checkpoint):
    shard = checkpoint.write(tmp_path) / "model-0.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1000])
    with pytest.raises(engine.RefusedError, match=f"{shard}: .*(cut short|truncated)"):
        engine.logprobs(build_dir, tmp_path, [1])


@pytest.mark.parametrize("name", ["stacked-modelopt"])
@pytest.mark.parametrize(
    ("tail", "dtype", "shape", "words"),
    [
        ("", "U8", [4, 64, 128], "has the shape"),  # transposed, as for Llama 4
        ("", "I16", [4, 128, 32], "is stored as I16"),
        ("_weight_scale", "F16", [4, 128, 4], "is stored as F16"),
        ("_weight_scale_2", "F32", [4, 3], "has the shape"),
        ("_scale_2", "F32", [4], "is also there as"),
        ("_weight_global_scale", "F32", [4], "does not go with weights in NVFP4"),
        ("_bias", "F32", [4], "belongs to no format"),
        ("_pre_quant_scale", "F32", [4], "belongs to no format"),
    ],
)
def test_a_mislabelled_tensor(run, checkpoint, tail, dtype, shape, words):
    size = int(np.prod(shape)) * int(re.sub(r"\D", "", dtype)) // 8
    checkpoint.tensors[FUSED + tail] = Stored(dtype, shape, bytes(size))
    assert_refused(run, f"{FUSED}{tail} {words}")


@pytest.mark.parametrize("name", ["stacked-fp8"])
def test_floats_that_have_kept_their_scales(run, checkpoint):
    checkpoint.tensors[FUSED] = Stored.of("F16", np.ones(checkpoint.tensors[FUSED].shape))
    assert_refused(run, f"{FUSED}_scale_inv does not go with weights in F16")


@pytest.mark.parametrize(
    ("name", "words"), [("fp8-block", "that end inside a block"), ("gptq-v1", "in GPTQ's")]
)
def test_stacks_that_no_maker_writes(run, checkpoint, words):
    stack(checkpoint, "module", fuses=False)
    assert_refused(run, f"holds stacked experts {words}")


@pytest.mark.parametrize(
    ("name", "suffix", "value"),
    [
        ("modelopt-nvfp4", "weight_scale_2", 0),
        ("ct-nvfp4", "weight_global_scale", 0),
        ("ct-nvfp4", "weight_global_scale", np.inf),
    ],
)
@pytest.mark.parametrize("block_scale", [0x7E, 0x7F], ids=["448", "NaN"])
def test_an_uncalibrated_expert_equals_one_of_zeros(
    run, checkpoint, expected, suffix, value, block_scale
):
    """The fixture stacked-modelopt has one as ModelOpt writes and decodes it."""
    modules = [f"{EXPERTS}.2.{part}_proj" for part in ("gate", "up", "down")]
    for codes in checkpoint.matching(rf"{EXPERTS}\.2\..*\.weight(_packed)?$").values():
        codes.data = bytes(len(codes.data))
    zeros = run()
    assert worst_error(expected["logprobs"], zeros) > 10 * TOLERANCE

    for module in modules:
        for tensor in checkpoint.matching(rf"{module}\.weight(_packed|_scale)?$").values():
            tensor.data = bytes([block_scale]) * len(tensor.data)
        checkpoint.tensors[f"{module}.{suffix}"] = Stored.of("F32", [value])
    assert np.array_equal(zeros, run())
    stack(checkpoint, "short")
    assert np.array_equal(zeros, run())
