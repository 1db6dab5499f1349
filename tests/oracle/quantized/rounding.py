"""Simulates, inside an FP32 run of transformers, the rounding that the default dtype may do."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from oracle.layout import granite_name

Rounder = Callable[[Tensor], Tensor]


class Kind(Enum):
    """How a matrix is stored."""

    FLOAT = auto()
    FP8 = auto()
    CODES = auto()  # integers, or 4 bits of any meaning


def exact(values: Tensor) -> Tensor:
    return values


def bfloat16(values: Tensor) -> Tensor:
    return values.bfloat16().float()


def int8(values: Tensor, group: int, round_scale: Rounder = exact) -> Tensor:
    """Symmetric, with a scale for each `group` columns. The last group may be short."""
    parts = []
    for part in values.split(group, -1):
        scale = round_scale(part.abs().amax(-1, keepdim=True) / 127)
        parts.append((part / scale).nan_to_num().round().clamp(-127, 127) * scale)
    return torch.cat(parts, -1)


def int8_kv(values: Tensor) -> Tensor:
    return int8(values, 64, bfloat16)


# For each kind of matrix, what happens to its inputs and to its decoded weights.
Arithmetic = dict[Kind, tuple[Rounder, Rounder]]

FLOAT32: Arithmetic = dict.fromkeys(Kind, (exact, exact))
BFLOAT16: Arithmetic = {
    Kind.FLOAT: (bfloat16, exact),
    Kind.FP8: (bfloat16, bfloat16),
    Kind.CODES: (bfloat16, bfloat16),
}
INT8: Arithmetic = BFLOAT16 | {Kind.CODES: (lambda inputs: int8(inputs, 32), exact)}


def matrices(model: PreTrainedModel, kinds: dict[str, Kind]) -> dict[int, list[Kind]]:
    """By its address, the kinds of each matrix's equal parts. Routers are left out: they are FP32.

    `kinds` has the checkpoint's names, in which experts come one by one, but for Granite's.
    """
    found = {}
    for name, weight in model.named_parameters():
        if ".mlp.experts." in name:
            prefix, fused = name.rsplit(".", 1)
            parts = ["gate_proj", "up_proj"] if fused == "gate_up_proj" else [fused]
            for index, expert in enumerate(weight):
                found[expert.data_ptr()] = [kinds[f"{prefix}.{index}.{p}.weight"] for p in parts]
        elif ".experts." in name:
            found |= {expert.data_ptr(): [kinds[granite_name(name)]] for expert in weight}
        elif not name.endswith(("gate.weight", "router.weight")):
            found[weight.data_ptr()] = [kinds[name]]
    return found


class Rounding(TorchFunctionMode):
    """While this is entered, `model` rounds. It must use eager experts and SDPA."""

    def __init__(
        self, model: PreTrainedModel, kinds: dict[str, Kind], arithmetic: Arithmetic, kv: Rounder
    ) -> None:
        super().__init__()
        self.matrices, self.arithmetic, self.kv = matrices(model, kinds), arithmetic, kv

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is functional.linear and args[1].data_ptr() in self.matrices:
            return self.linear(*args[:2])
        if func is functional.scaled_dot_product_attention:
            args = (args[0], self.kv(args[1]), self.kv(args[2]), *args[3:])
        return func(*args, **(kwargs or {}))

    def linear(self, inputs: Tensor, weight: Tensor) -> Tensor:
        kinds, outputs = self.matrices[weight.data_ptr()], []
        for kind, part in zip(kinds, weight.chunk(len(kinds)), strict=True):
            round_inputs, round_weights = self.arithmetic[kind]
            outputs.append(round_inputs(inputs) @ round_weights(part).T)
        return torch.cat(outputs, -1)
