"""Each type of GGUF block, on random bytes, against the `gguf` package."""

import subprocess

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

COLUMNS = 512  # as decode_blocks takes them
ROWS = 1024  # enough to use every entry of every codebook

# The most that a packed row may take, as a multiple of its size in the file.
GROWTH = (
    dict.fromkeys(["Q8_0", "Q6_K", "Q5_0", "Q5_1", "Q4_0", "Q4_1", "IQ4_NL"], 1.0)
    | dict.fromkeys(["Q5_K", "Q4_K", "IQ4_XS", "MXFP4"], 1.03)
    | dict.fromkeys(["Q3_K", "IQ3_S", "IQ3_XXS"], 1.25)
    | dict.fromkeys(["Q2_K", "IQ2_S", "IQ2_XS", "IQ2_XXS", "TQ2_0", "Q2_0"], 1.25)
    | {"TQ1_0": 1.3, "IQ1_S": 1.56, "IQ1_M": 1.9, "Q1_0": 2.0}
)

# gguf 0.19 decodes neither. A block is an F16 scale and 16 bytes of codes, from the lowest bits up.
LEVELS = {"Q1_0": [-1, 1], "Q2_0": [-1, 0, 1, 2]}


def block_size(name):
    """Columns and bytes."""
    return (256 // len(LEVELS[name]), 18) if name in LEVELS else gguf.GGML_QUANT_SIZES[Type[name]]


def dequantize(name, blocks):
    if name not in LEVELS:
        return gguf.dequantize(blocks, Type[name])
    bits = len(LEVELS[name]) // 2
    codes = blocks[:, 2:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return np.float32(LEVELS[name])[codes].reshape(len(blocks), -1) * blocks[:, :2].view("<f2")


def decode(build_dir, name, blocks):
    command = [build_dir / "tests/load/decode_blocks", name]
    return subprocess.run(command, input=blocks.tobytes(), capture_output=True, check=False)


def random_blocks(name):
    """Those whose weights are finite, their weights, and the others."""
    columns, size = block_size(name)
    count = ROWS * COLUMNS // columns
    blocks = np.random.default_rng(0).integers(0, 256, (2 * count, size), np.uint8)
    if name == "MXFP4":  # the least scale is below FP32's normal numbers, and the largest overflow
        blocks[:, 0] = blocks[:, 0].clip(2, 250)
    with np.errstate(all="ignore"):
        weights = dequantize(name, blocks)
    finite = np.isfinite(weights).all(1)
    return blocks[finite][:count], weights[finite][:count], blocks[~finite]


@pytest.mark.parametrize("name", GROWTH)
def test_decoding_is_exact_and_packing_is_tight(build_dir, name):
    blocks, expected, _ = random_blocks(name)
    result = decode(build_dir, name, blocks)
    assert result.returncode == 0
    row_bytes, actual = np.split(np.frombuffer(result.stdout, "<f4"), [1])
    # Adding 0 clears the sign of a zero, which no product can show.
    assert np.array_equal((actual + 0).view("u4"), (expected.ravel() + 0).view("u4"))
    assert row_bytes[0] <= GROWTH[name] * blocks.size / ROWS


@pytest.mark.parametrize("name", sorted(GROWTH.keys() - {"MXFP4"}))
def test_a_block_that_is_not_finite_is_refused(build_dir, name):
    good, _, bad = random_blocks(name)
    row = good[: COLUMNS // block_size(name)[0]]
    assert len(bad) > 4
    for row[-1] in bad[:4]:
        assert decode(build_dir, name, row).returncode == 1
