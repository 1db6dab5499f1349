"""Summarises Granite's distributions over the start of SmolLM2's text.

In tests/: python -m oracle.granite fixtures/granite FILE.gguf

The file is what llama.cpp's converter and `llama-quantize ... Q4_K_M` make of the model.
"""

import argparse
from pathlib import Path

import gguf
import torch
from accuracy.engine import GRANITE_ID
from torch import Tensor
from transformers import PreTrainedModel

from oracle import reference, summary

TOKENS = 1024


def take_weights(model: PreTrainedModel, file: Path) -> int:
    """Gives the model the file's matrices, and returns their size there."""
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    sizes = []

    def decode(name: str) -> Tensor:
        tensor = stored[f"{name}.weight"]
        sizes.append(tensor.n_bytes)
        return torch.from_numpy(gguf.dequantize(tensor.data, tensor.tensor_type))

    def rotary(name: str) -> Tensor:
        """The converter makes neighbours of the rows that turn together."""
        pairs = model.config.hidden_size // model.config.num_attention_heads // 2
        return decode(name).unflatten(0, (-1, pairs, 2)).transpose(1, 2).flatten(0, 2)

    model.model.embed_tokens.weight.data = decode("token_embd")
    for index, layer in enumerate(model.model.layers):
        attention, experts, block = layer.self_attn, layer.block_sparse_moe.experts, f"blk.{index}"
        attention.q_proj.weight.data = rotary(f"{block}.attn_q")
        attention.k_proj.weight.data = rotary(f"{block}.attn_k")
        attention.v_proj.weight.data = decode(f"{block}.attn_v")
        attention.o_proj.weight.data = decode(f"{block}.attn_output")
        halves = [decode(f"{block}.ffn_{half}_exps") for half in ("gate", "up")]
        experts.gate_up_proj.data = torch.cat(halves, 1)
        experts.down_proj.data = decode(f"{block}.ffn_down_exps")
    return sum(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fixture", type=Path)
    parser.add_argument("q4_k_m", type=Path)
    arguments = parser.parse_args()
    tokens = summary.read_tokens(GRANITE_ID)[:TOKENS]
    runs = {"bfloat16": reference.logprobs(reference.load(GRANITE_ID, torch.bfloat16), tokens)}
    model = reference.load(GRANITE_ID)
    float32 = reference.logprobs(model, tokens)
    summary.round_weights(model, "Q8_0")
    runs["q8_0"] = reference.logprobs(model, tokens)
    size = take_weights(model, arguments.q4_k_m)
    runs["q4_k_m"] = reference.logprobs(model, tokens)
    summary.write(arguments.fixture, tokens, float32, runs, {"q4_k_m": size})


if __name__ == "__main__":
    main()
