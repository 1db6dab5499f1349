"""Summarises SmolLM2's distributions over its fixture's text.txt.

In tests/: python -m oracle.smollm2 fixtures/smollm2
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import torch
from accuracy.engine import SMOLLM2_ID
from accuracy.metrics import Rows

from oracle import reference, summary


@dataclass
class Runs:
    """transformers' log-probabilities over one text, in two precisions and with Q4_0 weights."""

    tokens: list[int]
    float32: Rows
    bfloat16: Rows
    q4_0: Rows
    q4_0_bytes: int  # of the matrices


def run() -> Runs:
    tokens, model = summary.read_tokens(SMOLLM2_ID), reference.load(SMOLLM2_ID)
    float32 = reference.logprobs(model, tokens)
    bfloat16 = reference.logprobs(reference.load(SMOLLM2_ID, torch.bfloat16), tokens)
    size = summary.round_weights(model, "Q4_0")
    return Runs(tokens, float32, bfloat16, reference.logprobs(model, tokens), size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fixture", type=Path)
    fixture = parser.parse_args().fixture
    runs = run()
    yardsticks = {"bfloat16": runs.bfloat16, "q4_0": runs.q4_0}
    summary.write(fixture, runs.tokens, runs.float32, yardsticks, {"q4_0": runs.q4_0_bytes})


if __name__ == "__main__":
    main()
