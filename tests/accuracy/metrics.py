"""Distances between next-token distributions, held as log-probabilities [row, vocabulary]."""

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.floating]

# How far any log-probability may be from transformers' with --dtype float32.
TOLERANCE = 1e-3

# On SmolLM2: the most mean KL with int8 weights, and the most that int8 KV may add.
INT8_KL, INT8_KV_KL = 0.002, 0.002


def log_softmax(logits: Rows) -> Rows:
    rows = logits - logits.max(-1, keepdims=True)
    rows -= np.log(np.exp(rows).sum(-1, keepdims=True, dtype=np.float64))
    return rows


def worst_error(expected: Rows, actual: Rows) -> float:
    """NaN if either holds one, so that no comparison with it is true."""
    assert expected.shape == actual.shape
    return float(np.abs(expected - actual).max())


def mean_kl(expected: Rows, actual: Rows) -> float:
    """KL(expected ‖ actual) in nats, averaged over the rows."""
    assert expected.shape == actual.shape
    return float((np.exp(expected) * (expected - actual)).sum(-1, dtype=np.float64).mean())


def top_agreement(expected: Rows, actual: Rows) -> float:
    """The share of rows whose likeliest token is the same."""
    return float((expected.argmax(-1) == actual.argmax(-1)).mean())


def coarsen(logprobs: Rows, kept: NDArray[np.integer]) -> Rows:
    """[row, k + 1]: the tokens in `kept` [row, k], then all the others as one outcome."""
    others = np.exp(logprobs)
    np.put_along_axis(others, kept, 0, -1)
    return np.column_stack([np.take_along_axis(logprobs, kept, -1), np.log(others.sum(-1))])
