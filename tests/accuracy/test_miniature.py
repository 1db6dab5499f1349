"""In float32, the miniature's greedy replies are transformers' own."""

import json

import numpy as np
import pytest

from accuracy import engine
from accuracy.metrics import TOLERANCE


@pytest.mark.parametrize("decode", [False, True], ids=["prefill", "decode"])
def test_greedy_replies(build_dir, miniature, decode):
    """A reply is the greedy one exactly if each of its tokens is the best after those before."""
    cases = json.loads((miniature / "expected.json").read_text(encoding="utf-8"))
    assert any(case["tools"] for case in cases)
    for case in cases:
        tokens = case["prompt_ids"] + case["reply_ids"][:-1]
        chunk = 1 if decode else len(tokens)
        rows = engine.logprobs(build_dir, miniature, tokens, dtype="float32", chunk=chunk)
        rows = rows[len(case["prompt_ids"]) - 1 :]
        assert rows.argmax(-1).tolist() == case["reply_ids"], case["reply"]

        second, best = np.sort(rows)[:, -2:].T
        assert (best - second).min() == pytest.approx(case["least_margin"], abs=TOLERANCE)
