"""SmolLM2 on prose and code, against the summary that oracle/smollm2.py writes."""

import json
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from accuracy import engine
from accuracy.metrics import TOLERANCE, coarsen, mean_kl, worst_error

FIXTURE = Path(__file__).parent.parent / "fixtures/smollm2"


@pytest.fixture(scope="module")
def expected():
    return load_file(FIXTURE / "expected.safetensors")


def test_default_dtype_is_as_close_as_transformers_bfloat16(build_dir, expected):
    assert len(expected["tokens"]) >= 2000
    rows = engine.logprobs(build_dir, engine.SMOLLM2_ID, expected["tokens"])
    ours = mean_kl(expected["logprobs"], coarsen(rows, expected["top_ids"]))
    theirs = json.loads((FIXTURE / "expected.json").read_text())["bfloat16_kl"]
    print(f"mean KL {ours:.2e}; transformers in BF16 {theirs:.2e}")
    assert ours <= theirs


def test_float32_matches(build_dir, expected):
    """The text's start only, for speed. oracle/test_smollm2.py takes all of it."""
    tokens, top_ids, logprobs = (expected[name][:300] for name in ("tokens", "top_ids", "logprobs"))
    rows = engine.logprobs(build_dir, engine.SMOLLM2_ID, tokens, dtype="float32")
    error = worst_error(logprobs, coarsen(rows, top_ids))
    print(f"worst error {error:.1e}")
    assert error < TOLERANCE
