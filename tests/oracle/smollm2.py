"""Summarises SmolLM2's distributions over a fixture's text.txt, for tests that have no torch.

In tests/: python -m oracle.smollm2 fixtures/smollm2

Each row keeps the FP32 run's likeliest tokens, and counts all the others as one outcome.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from accuracy.engine import SMOLLM2_ID
from accuracy.metrics import Rows, coarsen, mean_kl
from safetensors.numpy import save_file
from transformers import AutoTokenizer

from oracle import reference
from oracle.layout import write_json

KEPT = 32


@dataclass
class Runs:
    """transformers' log-probabilities over one text, in its two precisions."""

    tokens: list[int]
    float32: Rows
    bfloat16: Rows


def run(fixture: Path) -> Runs:
    text = (fixture / "text.txt").read_text(encoding="utf-8")
    tokens = AutoTokenizer.from_pretrained(SMOLLM2_ID).encode(text)
    return Runs(
        tokens,
        reference.logprobs(reference.load(SMOLLM2_ID), tokens),
        reference.logprobs(reference.load(SMOLLM2_ID, torch.bfloat16), tokens),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fixture", type=Path)
    fixture = parser.parse_args().fixture
    runs = run(fixture)
    top_ids = torch.from_numpy(runs.float32).topk(KEPT).indices.numpy()
    exact, rounded = coarsen(runs.float32, top_ids), coarsen(runs.bfloat16, top_ids)
    tensors = {
        "tokens": np.array(runs.tokens, np.int32),
        "top_ids": top_ids.astype(np.uint16),
        "logprobs": exact,
    }
    save_file(tensors, fixture / "expected.safetensors")
    write_json(fixture / "expected.json", {"bfloat16_kl": mean_kl(exact, rounded)})


if __name__ == "__main__":
    main()
