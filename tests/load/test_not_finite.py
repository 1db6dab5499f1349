"""A weight that is NaN or infinite is refused at load, by its tensor's name."""

import re
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from accuracy import engine
from edited import Checkpoint, Stored

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUANTIZED = FIXTURES / "quantized"
NAMES = sorted(path.parent.name for path in QUANTIZED.glob("*/model.safetensors"))

# The bits of a NaN, of infinity and of minus infinity. U8 is for scales in E8M0.
POISONS = {
    "BF16": ("<u2", [0x7FC0, 0x7F80, 0xFF80]),
    "F16": ("<u2", [0xFE00, 0x7C00, 0xFC00]),
    "F32": ("<u4", [0x7FC00000, 0x7F800000, 0xFF800000]),
    "F8_E4M3": ("u1", [0x7F, 0xFF]),
    "U8": ("u1", [0xFF]),
}


def with_bits(tensor, place, bits):
    items = np.frombuffer(tensor.data, POISONS[tensor.dtype][0]).copy()
    items[place] = bits
    return Stored(tensor.dtype, tensor.shape, items.tobytes())


def poisoned(checkpoint, pattern, turns=3):
    """Spoils one number of one tensor at a time: the last, the first, and one between."""
    for name, tensor in checkpoint.matching(pattern).items():
        for turn, bits in enumerate(POISONS[tensor.dtype][1][:turns]):
            place = [-1, 0, int(np.prod(tensor.shape)) // 3][turn]
            checkpoint.tensors[name] = with_bits(tensor, place, bits)
            yield name
        checkpoint.tensors[name] = tensor


def refusal(name):
    return re.escape(f"the tensor {name} makes the weights infinite or NaN")


def assert_refused(build_dir, model, name, **flags):
    with pytest.raises(engine.RefusedError, match=refusal(name)):
        engine.logprobs(build_dir, model, [1], **flags)


@pytest.mark.parametrize("name", NAMES)
def test_scales_and_fp8_codes(build_dir, tmp_path, name):
    checkpoint = Checkpoint(QUANTIZED / name)
    scales = r"\.(scales|weight_(global_)?scale(_inv|_2)?)$"
    module = list(checkpoint.matching(f"^model.*{scales}"))[-1].rpartition(".")[0]
    codes = checkpoint.tensors.get(f"{module}.weight")
    pattern = scales + (r"|\.weight$" if codes and codes.dtype == "F8_E4M3" else "")
    for tensor in poisoned(checkpoint, f"{re.escape(module)}({pattern})"):
        assert_refused(build_dir, checkpoint.write(tmp_path), tensor)


@pytest.mark.parametrize(
    ("name", "suffix", "value"),
    [
        ("modelopt-nvfp4", "weight_scale_2", 1e37),
        ("ct-nvfp4", "weight_global_scale", 1e-37),
        ("fp8-block", "weight_scale_inv", 1e37),
        ("ct-w4a16", "weight_scale", 1e38),
        ("ct-mxfp4", "weight_scale", 254),
    ],
)
def test_finite_scales_whose_products_overflow(build_dir, tmp_path, name, suffix, value):
    checkpoint = Checkpoint(QUANTIZED / name)
    tensor, scales = checkpoint.matching(rf"up_proj\.{suffix}$").popitem()
    dtype = "U8" if scales.dtype == "U8" else "F32"
    checkpoint.tensors[tensor] = Stored.of(dtype, np.full(scales.shape, value))
    with pytest.raises(engine.RefusedError, match=f"{re.escape(tensor)}.* infinite"):
        engine.logprobs(build_dir, checkpoint.write(tmp_path), [1])


def test_every_kind_of_plain_tensor(build_dir, tmp_path, miniature):
    """The vision tower's and the MTP head's too."""
    checkpoint = Checkpoint(miniature)
    shutil.copy(miniature / "tokenizer.json", tmp_path)
    kinds = {re.sub(r"\d+", "", name): name for name in checkpoint.tensors}
    assert {name.split(".")[0] for name in kinds} >= {"model", "mtp"}
    assert any("visual" in name for name in kinds)
    command = [build_dir / "tessera", "generate", tmp_path, "--prompt", "x", "--threads", "1"]
    command += ["--max-model-len", "64", "--speculative-config", '{"method": "mtp"}']
    for name in poisoned(checkpoint, f"^({'|'.join(kinds.values())})$", turns=1):
        checkpoint.write(tmp_path)
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert re.search(refusal(name), result.stderr), name
        assert result.returncode == 1


@pytest.mark.parametrize("quantization", ["none", "int8", "int4"])
@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
def test_floats_that_may_be_quantized_while_loading(build_dir, tmp_path, dtype, quantization):
    checkpoint = Checkpoint(FIXTURES / "tiny-dense")
    pattern = r"layers\.0\.mlp\.down_proj"
    for name, tensor in checkpoint.matching(pattern).items():
        checkpoint.tensors[name] = tensor if dtype == "BF16" else Stored.of(dtype, tensor.values())
    for name in poisoned(checkpoint, pattern):
        assert_refused(build_dir, checkpoint.write(tmp_path), name, quantization=quantization)


def test_what_is_infinite_and_harmless(build_dir, tmp_path):
    """A head may have no decay, and scales of activations are not read."""
    checkpoint = Checkpoint(QUANTIZED / "modelopt-nvfp4")
    for name, tensor in checkpoint.matching("A_log|input_scale").items():
        checkpoint.tensors[name] = with_bits(tensor, 0, POISONS[tensor.dtype][1][2])
    rows = engine.logprobs(build_dir, checkpoint.write(tmp_path), list(range(40)))
    assert np.isfinite(rows).all()


# Where a block has its numbers in F16, if not just at its start. MXFP4 starts with an E8M0.
HALVES = {"Q4_1": [0, 2], "Q5_1": [0, 2], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}
HALVES |= {"Q3_K": [108], "Q2_K": [80, 82], "TQ2_0": [64], "TQ1_0": [52]}


def test_every_type_of_gguf_block(build_dir, tmp_path):
    kinds = {
        tensor.tensor_type: (path, tensor)
        for path in sorted(QUANTIZED.glob("*/model.gguf"))
        for tensor in gguf.GGUFReader(path).tensors
        if gguf.GGML_QUANT_SIZES[tensor.tensor_type][0] > 1
        and tensor.tensor_type.name != "IQ1_M"  # its scale is in pieces; see test_gguf_blocks.py
    }
    assert len(kinds) == 21
    for kind, (path, tensor) in kinds.items():
        last_block = tensor.data_offset + tensor.n_bytes - gguf.GGML_QUANT_SIZES[kind][1]
        for offset in HALVES.get(kind.name, [0]):
            for poison in [b"\xff"] if kind.name == "MXFP4" else [b"\x00\x7e", b"\x00\xfc"]:
                data = bytearray(path.read_bytes())
                data[last_block + offset : last_block + offset + len(poison)] = poison
                (tmp_path / "model.gguf").write_bytes(data)
                assert_refused(build_dir, tmp_path / "model.gguf", tensor.name)
