"""Summarises SmolLM2's distributions over a fixture's text.txt, for tests that have no torch.

In tests/: python -m oracle.smollm2 fixtures/smollm2

Each row keeps the FP32 run's likeliest tokens, and counts all the others as one outcome.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import torch
from accuracy.engine import SMOLLM2_ID
from accuracy.metrics import Rows, coarsen, mean_kl
from safetensors.numpy import save_file
from transformers import AutoTokenizer, PreTrainedModel

from oracle import reference
from oracle.layout import write_json

KEPT = 32


@dataclass
class Runs:
    """transformers' log-probabilities over one text, in two precisions and with Q4_0 weights."""

    tokens: list[int]
    float32: Rows
    bfloat16: Rows
    q4_0: Rows
    q4_0_bytes: int  # of the matrices


def round_to_q4_0(model: PreTrainedModel) -> int:
    """Gives the model the weights that llama-quantize would, and returns the size of its matrices.

    That program keeps this model's tied embedding in Q8_0.
    """
    size = 0
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            kind = gguf.GGMLQuantizationType["Q8_0" if "embed_tokens" in name else "Q4_0"]
            blocks = gguf.quantize(weight.detach().numpy(), kind)
            weight.data = torch.from_numpy(gguf.dequantize(blocks, kind))
            size += blocks.nbytes
    return size


def read_tokens(fixture: Path) -> list[int]:
    text = (fixture / "text.txt").read_text(encoding="utf-8")
    return AutoTokenizer.from_pretrained(SMOLLM2_ID).encode(text)


def run(fixture: Path) -> Runs:
    tokens, model = read_tokens(fixture), reference.load(SMOLLM2_ID)
    float32 = reference.logprobs(model, tokens)
    bfloat16 = reference.logprobs(reference.load(SMOLLM2_ID, torch.bfloat16), tokens)
    size = round_to_q4_0(model)
    return Runs(tokens, float32, bfloat16, reference.logprobs(model, tokens), size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fixture", type=Path)
    fixture = parser.parse_args().fixture
    runs = run(fixture)
    top_ids = torch.from_numpy(runs.float32).topk(KEPT).indices.numpy()
    exact = coarsen(runs.float32, top_ids)
    tensors = {
        "tokens": np.array(runs.tokens, np.int32),
        "top_ids": top_ids.astype(np.uint16),
        "logprobs": exact,
    }
    save_file(tensors, fixture / "expected.safetensors")
    figures = {
        "bfloat16_kl": mean_kl(exact, coarsen(runs.bfloat16, top_ids)),
        "q4_0_kl": mean_kl(exact, coarsen(runs.q4_0, top_ids)),
        "q4_0_bytes": runs.q4_0_bytes,
    }
    write_json(fixture / "expected.json", figures)


if __name__ == "__main__":
    main()
