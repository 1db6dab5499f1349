"""Writes the twin: Qwen3.5-0.8B's published files, with seeded random weights (1.7 GB).

In tests/: python -m oracle.twin "$TESSERA_QWEN_DATA" OUT

File names, tensor names, dtypes, shapes, config, vocabulary and template are the real ones.
"""

import argparse
import json
import math
import shutil
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from oracle.layout import save_shards

TENSOR_LIST = "generated/Qwen3.5-0.8B.tensors.tsv"
COPIED = {
    "config.json": "configs/Qwen3.5-0.8B.config.json",
    "chat_template.jinja": "templates/qwen3_5_nothink.jinja",
    "tokenizer.json": "tokenizer/tokenizer.json",
    "tokenizer_config.json": "tokenizer/tokenizer_config.json",
    "preprocessor_config.json": "processor/preprocessor_config.json",
    "video_preprocessor_config.json": "processor/video_preprocessor_config.json",
}
DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16}
PLAIN_NORMS = ("linear_attn.norm.weight", "norm1.weight", "norm2.weight", "merger.norm.weight")


def random_weight(rng: np.random.Generator, name: str, shape: list[int]) -> Tensor:
    """Scaled so that activations stay near 1 and the recurrent state remembers for a while."""
    values = torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))
    values *= 0.2 if len(shape) == 1 else math.prod(shape[1:]) ** -0.5
    if name.endswith("A_log"):
        return 5 * values - 3
    return values + 1 if name.endswith(PLAIN_NORMS) else values


def write(qwen_data: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name, source in COPIED.items():
        shutil.copyfile(qwen_data / source, out / name)
    rng, tensors = np.random.default_rng(0), {}
    for line in (qwen_data / TENSOR_LIST).read_text().splitlines():
        name, dtype, shape = line.split("\t")
        tensors[name] = random_weight(rng, name, json.loads(f"[{shape}]")).to(DTYPES[dtype])
    save_shards(out, tensors, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qwen_data", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    write(args.qwen_data, args.out)


if __name__ == "__main__":
    main()
