"""Granite, a trained MoE, against the summary that oracle/granite.py writes."""

import functools
import json
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from accuracy import engine
from accuracy.metrics import TOLERANCE, coarsen, mean_kl, worst_error

FIXTURE = Path(__file__).parent.parent / "fixtures/granite"
YARDSTICKS = json.loads((FIXTURE / "expected.json").read_text())
EXPECTED = load_file(FIXTURE / "expected.safetensors")


@pytest.fixture(scope="module")
def kl_with(build_dir, granite):
    @functools.cache
    def run(weights=None, **flags):
        flags |= engine.all_weights(weights) if weights else {}
        rows = engine.logprobs(build_dir, granite, EXPECTED["tokens"], **flags)
        kl = mean_kl(EXPECTED["logprobs"], coarsen(rows, EXPECTED["top_ids"]))
        print(f"{flags}: mean KL {kl:.2e}")
        return kl

    return run


@pytest.mark.parametrize(
    "flags",
    [{}, {"machine": "2,1/1,2"}, {"machine": "1,2", "placement": "expert"}],
    ids=["one node", "uneven slices", "uneven experts"],
)
def test_float32_matches(build_dir, granite, flags):
    """The text's start only, for speed."""
    tokens, top_ids, logprobs = (EXPECTED[name][:200] for name in ("tokens", "top_ids", "logprobs"))
    rows = engine.logprobs(build_dir, granite, tokens, dtype="float32", **flags)
    error = worst_error(logprobs, coarsen(rows, top_ids))
    print(f"worst error {error:.1e}")
    assert error < TOLERANCE


def test_default_dtype_is_closer_than_transformers_bfloat16(kl_with):
    assert kl_with() < YARDSTICKS["bfloat16_kl"]


@pytest.mark.parametrize(
    "flags", [{}, {"isa": "avx2"}, engine.FEW_TOKENS], ids=["best tier", "avx2", "decode"]
)
def test_int8_loses_at_most_half_as_much_again_as_q8_0_in_exact_arithmetic(kl_with, flags):
    assert kl_with("int8", **flags) <= 1.5 * YARDSTICKS["q8_0_kl"]


def test_int4_is_as_close_as_q4_k_m_and_no_larger(build_dir, granite, kl_with):
    size = engine.weight_bytes(build_dir, granite, **engine.all_weights("int4"))
    assert size <= YARDSTICKS["q4_k_m_bytes"]
    assert kl_with("int4") <= YARDSTICKS["q4_k_m_kl"]
