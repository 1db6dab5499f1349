"""What the formats have in common."""

import importlib
import importlib.util
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oracle.quantized.rounding import Kind


@dataclass
class Encoded:
    tensors: dict[str, Tensor]  # by the suffix after the module's name
    decoded: Tensor  # FP32 [outputs, inputs], from the code of the format's maker
    kind: Kind


# Stores a matrix. Where the maker's package has no simple quantizer, the codes are random and only
# the magnitudes follow the matrix: the decoder is what the oracle needs.
Codec = Callable[[Tensor, np.random.Generator], Encoded]


def floats(dtype: torch.dtype) -> Codec:
    def encode(weight: Tensor, rng: np.random.Generator) -> Encoded:
        return Encoded({"weight": weight.to(dtype)}, weight.to(dtype).float(), Kind.FLOAT)

    return encode


def stacked(codec: Codec) -> Codec:
    """For weights [expert, output, input], of a codec all of whose tensors have a line a row."""

    def encode(weight: Tensor, rng: np.random.Generator) -> Encoded:
        flat = codec(weight.flatten(0, 1), rng)
        tensors = {name: x.unflatten(0, weight.shape[:2]) for name, x in flat.tensors.items()}
        return Encoded(tensors, flat.decoded.view(weight.shape), flat.kind)

    return encode


def magnitudes(weight: Tensor, group: int) -> Tensor:
    """[row, group]: the root mean square."""
    return weight.float().unflatten(-1, (-1, group)).square().mean(-1).sqrt()


def random_bytes(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.integers(0, 256, shape, np.uint8))


def import_alone(*names: str) -> Any:
    """Imports modules in turn, and returns the last.

    Their packages' __init__.py are not run, because those import whole GPU toolkits.
    """
    for name in names:
        for package in itertools.accumulate(name.split(".")[:-1], "{}.{}".format):
            if package not in sys.modules:
                spec = importlib.util.find_spec(package)
                assert spec, f"{package} is not installed; run ./run oracle"
                sys.modules[package] = importlib.util.module_from_spec(spec)
        importlib.import_module(name)
    return sys.modules[names[-1]]
