"""SmolLM2 on prose and code, against transformers over the whole vocabulary."""

from pathlib import Path

import pytest
from accuracy import engine
from accuracy.metrics import INT8_KL, INT8_KV_KL, TOLERANCE, coarsen, mean_kl, worst_error
from safetensors.numpy import load_file

from oracle import smollm2

FIXTURE = Path(__file__).parent.parent / "fixtures/smollm2"
PATHS = {tier: {"isa": tier} for tier in engine.TIERS} | {
    "decode": {"chunk": 1},
    "onednn": {"prefill-gemm": "onednn"},
}


@pytest.fixture(scope="module")
def runs():
    return smollm2.run()


def test_fixture_is_current(runs):
    expected = load_file(FIXTURE / "expected.safetensors")
    assert expected["tokens"].tolist() == runs.tokens
    assert worst_error(expected["logprobs"], coarsen(runs.float32, expected["top_ids"])) < TOLERANCE


@pytest.mark.parametrize("path", PATHS)
def test_default_dtype_is_as_close_as_transformers_bfloat16(build_dir, runs, path):
    rows = engine.logprobs(build_dir, engine.SMOLLM2_ID, runs.tokens, **PATHS[path])
    ours, theirs = mean_kl(runs.float32, rows), mean_kl(runs.float32, runs.bfloat16)
    print(f"{path}, {len(rows)} tokens: mean KL {ours:.2e}; transformers in BF16 {theirs:.2e}")
    assert ours <= theirs


def test_float32_matches(build_dir, runs):
    rows = engine.logprobs(build_dir, engine.SMOLLM2_ID, runs.tokens, dtype="float32")
    error = worst_error(runs.float32, rows)
    print(f"worst error {error:.1e}")
    assert error < TOLERANCE


def kl_with(build_dir, runs, flags):
    kl = mean_kl(runs.float32, engine.logprobs(build_dir, engine.SMOLLM2_ID, runs.tokens, **flags))
    print(f"{flags}: mean KL {kl:.2e}")
    return kl


@pytest.mark.parametrize("chunk", [2048, 2], ids=["prefill", "few rows"])
def test_quantized_weights(build_dir, runs, chunk):
    for kind, bound in ("int8", INT8_KL), ("int4", mean_kl(runs.float32, runs.q4_0) / 2):
        assert kl_with(build_dir, runs, engine.all_weights(kind) | {"chunk": chunk}) <= bound


def test_int8_kv(build_dir, runs):
    added = kl_with(build_dir, runs, {"kv-cache-dtype": "int8"}) - kl_with(build_dir, runs, {})
    assert 0 < added <= INT8_KV_KL
