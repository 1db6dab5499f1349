"""Copies of the tiny checkpoints that a test can edit. NumPy lacks most of their types."""

import json
import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import deserialize

NUMPY_TYPES = {"F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I8": "i1", "U8": "u1"}


@dataclass
class Stored:
    dtype: str
    shape: list[int]
    data: bytes

    @staticmethod
    def of(dtype: str, values: ArrayLike) -> "Stored":
        array = np.asarray(values).astype(NUMPY_TYPES[dtype])
        return Stored(dtype, list(array.shape), array.tobytes())

    def values(self) -> NDArray[Any]:
        """BF16 is widened to F32."""
        if self.dtype == "BF16":
            widened = np.frombuffer(self.data, "<u2").astype("<u4") << 16
            return widened.view("<f4").reshape(self.shape)
        return np.frombuffer(self.data, NUMPY_TYPES[self.dtype]).reshape(self.shape)

    def resized(self, shape: list[int]) -> "Stored":
        """Its bytes are cut or repeated to fit."""
        size = len(self.data) // math.prod(self.shape) * math.prod(shape)
        return Stored(self.dtype, shape, np.resize(np.frombuffer(self.data, "u1"), size).tobytes())


def read_tensors(folder: Path) -> dict[str, Stored]:
    tensors = {
        name: Stored(stored["dtype"], stored["shape"], bytes(stored["data"]))
        for shard in folder.glob("model*.safetensors")
        for name, stored in deserialize(shard.read_bytes())
    }
    return dict(sorted(tensors.items()))


def write_tensors(path: Path, tensors: dict[str, Stored]) -> None:
    """In the order given, so that wide types are often not aligned."""
    entries, end = {}, 0
    for name, tensor in tensors.items():
        offsets = [end, end := end + len(tensor.data)]
        entries[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
    header = json.dumps(entries).encode()
    data = b"".join(tensor.data for tensor in tensors.values())
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)


class Checkpoint:
    def __init__(self, source: Path):
        self.tensors = read_tensors(source)
        self.config = json.loads((source / "config.json").read_text())
        self.quantization = self.config.get("quantization_config")
        self.files: dict[str, Any] = {}  # JSON, besides config.json

    def matching(self, pattern: str) -> dict[str, Stored]:
        found = {name: x for name, x in self.tensors.items() if re.search(pattern, name)}
        assert found, pattern
        return found

    def write(self, folder: Path, shards: int = 1) -> Path:
        """Deals the tensors out in turn, which parts codes from their scales."""
        homes = {name: f"model-{i % shards}.safetensors" for i, name in enumerate(self.tensors)}
        for file in set(homes.values()):
            write_tensors(
                folder / file, {n: x for n, x in self.tensors.items() if homes[n] == file}
            )
        index = {"model.safetensors.index.json": {"weight_map": homes}}
        for name, content in ({"config.json": self.config} | self.files | index).items():
            (folder / name).write_text(json.dumps(content))
        return folder
