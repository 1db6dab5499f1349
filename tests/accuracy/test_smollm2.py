"""SmolLM2 on prose and code, against the summary that oracle/smollm2.py writes."""

import json
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from accuracy import engine
from accuracy.metrics import INT8_KL, INT8_KV_KL, TOLERANCE, coarsen, mean_kl, worst_error

FIXTURE = Path(__file__).parent.parent / "fixtures/smollm2"
YARDSTICKS = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture(scope="module")
def expected():
    return load_file(FIXTURE / "expected.safetensors")


def kl_with(build_dir, expected, flags):
    rows = engine.logprobs(build_dir, engine.SMOLLM2_ID, expected["tokens"], **flags)
    kl = mean_kl(expected["logprobs"], coarsen(rows, expected["top_ids"]))
    print(f"{flags}: mean KL {kl:.2e}")
    return kl


@pytest.fixture(scope="module")
def default_kl(build_dir, expected):
    assert len(expected["tokens"]) >= 2000
    return kl_with(build_dir, expected, {})


def test_default_dtype_is_as_close_as_transformers_bfloat16(default_kl):
    assert default_kl <= YARDSTICKS["bfloat16_kl"]


def test_int8_weights(build_dir, expected, default_kl):
    assert default_kl < kl_with(build_dir, expected, engine.all_weights("int8")) <= INT8_KL


def test_int8_weights_in_steps_of_a_few_tokens(build_dir, expected):
    """Those take decode's kernels."""
    flags = engine.all_weights("int8") | engine.FEW_TOKENS
    assert kl_with(build_dir, expected, flags) <= INT8_KL


def test_int4_weights_have_q4_0s_size_but_for_the_sensitive_matrices(build_dir):
    """Those take half a byte more for each weight: k and v in 30 layers, and the last FFN."""
    sensitive = 30 * 2 * 192 * 576 + 3 * 1536 * 576
    size = engine.bytes_per_token(build_dir, engine.SMOLLM2_ID, **engine.all_weights("int4"))
    assert size == YARDSTICKS["q4_0_bytes"] + sensitive // 2


def test_int4_weights_lose_under_half_of_what_q4_0_does(build_dir, expected):
    assert kl_with(build_dir, expected, engine.all_weights("int4")) <= YARDSTICKS["q4_0_kl"] / 2


def test_int8_kv(build_dir, expected, default_kl):
    assert 0 < kl_with(build_dir, expected, {"kv-cache-dtype": "int8"}) - default_kl <= INT8_KV_KL


def test_float32_matches(build_dir, expected):
    """The text's start only, for speed. oracle/test_smollm2.py takes all of it."""
    tokens, top_ids, logprobs = (expected[name][:300] for name in ("tokens", "top_ids", "logprobs"))
    rows = engine.logprobs(build_dir, engine.SMOLLM2_ID, tokens, dtype="float32")
    error = worst_error(logprobs, coarsen(rows, top_ids))
    print(f"worst error {error:.1e}")
    assert error < TOLERANCE
