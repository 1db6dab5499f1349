"""Stores a trained model's distributions in little room, for tests that have no torch.

Each row keeps the FP32 run's likeliest tokens, and counts all the others as one outcome.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import gguf
import numpy as np
import torch
from accuracy.metrics import Rows, coarsen, mean_kl
from safetensors.numpy import save_file
from transformers import AutoTokenizer, PreTrainedModel

from oracle.layout import write_json

KEPT = 32
TEXT = Path(__file__).parents[1] / "fixtures/smollm2/text.txt"


def read_tokens(model: str) -> list[int]:
    return AutoTokenizer.from_pretrained(model).encode(TEXT.read_text(encoding="utf-8"))


def round_weights(model: PreTrainedModel, kind: str) -> int:
    """Gives the model the weights that llama-quantize would, and returns the size of its matrices.

    `kind` is Q8_0 or Q4_0. That program keeps routers as they are, and SmolLM2's embedding in Q8_0.
    """
    size = 0
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and "router" not in name:
            own = gguf.GGMLQuantizationType["Q8_0" if "embed_tokens" in name else kind]
            blocks = gguf.quantize(weight.detach().numpy(), own)
            weight.data = torch.from_numpy(gguf.dequantize(blocks, own))
            size += blocks.nbytes
    return size


def write(
    fixture: Path,
    tokens: Sequence[int],
    float32: Rows,
    yardsticks: Mapping[str, Rows],
    sizes: Mapping[str, int],
) -> None:
    top_ids = torch.from_numpy(float32).topk(KEPT).indices.numpy()
    exact = coarsen(float32, top_ids)
    tensors = {
        "tokens": np.array(tokens, np.int32),
        "top_ids": top_ids.astype(np.uint16),
        "logprobs": exact,
    }
    fixture.mkdir(exist_ok=True)
    save_file(tensors, fixture / "expected.safetensors")
    kls = {f"{name}_kl": mean_kl(exact, coarsen(run, top_ids)) for name, run in yardsticks.items()}
    write_json(fixture / "expected.json", kls | {f"{name}_bytes": n for name, n in sizes.items()})
