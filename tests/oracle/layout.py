"""Writes weights in the forms that published checkpoints use."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

Json = dict[str, Any]

GRANITE_NAMES = {
    "experts.gate_up_proj": "input_linear.weight",
    "experts.down_proj": "output_linear.weight",
    "router.weight": "router.layer.weight",
}


def write_json(path: Path, content: Json) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n")


def published_tensors(weights: dict[str, Tensor], unfused: tuple[str, ...]) -> dict[str, Tensor]:
    """BF16 but for two F32 tensors a gated-delta layer.

    Experts whose names start with one of `unfused` are stored one by one, but for Granite's.
    """
    tensors = {}
    for name, weight in weights.items():
        wide = name.endswith(("A_log", "linear_attn.norm.weight"))
        stored = weight.detach().to(torch.float32 if wide else torch.bfloat16)
        if name.startswith(unfused) and ".mlp.experts." in name:
            prefix, fused = name.rsplit(".", 1)
            parts = ["gate_proj", "up_proj"] if fused == "gate_up_proj" else [fused]
            for index, expert in enumerate(stored):
                for part, matrix in zip(parts, expert.chunk(len(parts)), strict=True):
                    tensors[f"{prefix}.{index}.{part}.weight"] = matrix.clone()
        else:
            tensors[granite_name(name)] = stored.contiguous()
    return tensors


def granite_name(name: str) -> str:
    """The published name of a parameter. Other families have none of these."""
    for ours, published in GRANITE_NAMES.items():
        name = name.replace(f"block_sparse_moe.{ours}", f"block_sparse_moe.{published}")
    return name


def save_shards(folder: Path, tensors: dict[str, Tensor], count: int) -> None:
    """Deals the tensors out in turn, so that every layer spans all the shards."""
    files = [f"model.safetensors-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
    homes = {name: files[index % count] for index, name in enumerate(tensors)}
    for file in files:
        shard = {name: tensor for name, tensor in tensors.items() if homes[name] == file}
        save_file(shard, folder / file, {"format": "pt"})
    size = sum(tensor.nbytes for tensor in tensors.values())
    index = {"metadata": {"total_size": size}, "weight_map": homes}
    write_json(folder / "model.safetensors.index.json", index)
