"""What the formats have in common."""

import functools
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from oracle.quantized.rounding import Kind


@dataclass
class Encoded:
    tensors: dict[str, Tensor]  # by the suffix after the module's name, or a stack's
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


# Gives a g_idx, from a generator, the number of columns and the size of a group.
Order = Callable[[np.random.Generator, int, int], Tensor]


def in_order(rng: np.random.Generator, columns: int, group: int) -> Tensor:
    return torch.arange(columns, dtype=torch.int32) // group


class ActivationOrders:
    """Two Orders: a random one, and the last again, as an up has after its gate."""

    def new(self, rng: np.random.Generator, columns: int, group: int) -> Tensor:
        self.last = in_order(rng, columns, group)[rng.permutation(columns)]
        return self.last

    def same(self, rng: np.random.Generator, columns: int, group: int) -> Tensor:
        return self.last.clone()


def magnitudes(weight: Tensor, group: int) -> Tensor:
    """[row, group]: the root mean square."""
    return weight.float().unflatten(-1, (-1, group)).square().mean(-1).sqrt()


def random_bytes(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.integers(0, 256, shape, np.uint8))


@functools.cache
def import_older(package: str) -> Any:
    """The release that requirements-older.txt names, beside the one that is imported."""

    def take_modules() -> dict[str, Any]:
        names = [name for name in sys.modules if name.partition(".")[0] == package]
        return {name: sys.modules.pop(name) for name in names}

    folder = Path(sys.prefix, "older")
    assert (folder / package).exists(), f"the older {package} is not installed; run ./run oracle"
    newer = take_modules()
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        older = importlib.import_module(package)
    take_modules()
    sys.modules.update(newer)
    return older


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
