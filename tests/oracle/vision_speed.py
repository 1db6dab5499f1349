"""Times a checkpoint's vision tower in Tessera and in transformers, and compares their results.

In tests/: python -m oracle.vision_speed ../build MODEL --threads 2
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from media.pictures import noise
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig, AutoImageProcessor, AutoModel

ROUNDS = 3  # as in bench/programs/vision.c


@dataclass
class Run:
    wall: float  # seconds, of the best round
    cpu: float
    embeddings: Tensor


def in_tessera(build: Path, model: Path, size: tuple[int, int], threads: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        image, out = Path(folder, "image.png"), Path(folder, "embeddings")
        noise(*size).save(image)
        command = [build / "bench/programs/bench-vision", model, image, str(threads), out]
        printed = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
        wall, cpu = map(float, printed.split())
        return Run(wall, cpu, torch.from_numpy(np.fromfile(out, np.float32)))


@torch.inference_mode()
def in_transformers(model: Path, size: tuple[int, int], threads: int, dtype: torch.dtype) -> Run:
    torch.set_num_threads(threads)
    tower = AutoModel.from_config(AutoConfig.from_pretrained(model).vision_config, dtype=dtype)
    weights = {
        name.split("visual.")[1]: tensor
        for file in model.glob("*.safetensors")
        for name, tensor in load_file(file).items()
        if "visual." in name
    }
    tower.eval().load_state_dict(weights)
    inputs = AutoImageProcessor.from_pretrained(model)(noise(*size), return_tensors="pt")
    walls, cpus = [], []
    for _ in range(ROUNDS):
        start, cpu_start = time.perf_counter(), time.process_time()
        result = tower(inputs["pixel_values"].to(dtype), inputs["image_grid_thw"]).pooler_output
        walls.append(time.perf_counter() - start)
        cpus.append(time.process_time() - cpu_start)
    return Run(min(walls), min(cpus), result.float().flatten())


def relative_error(ours: Run, theirs: Run) -> float:
    return float((ours.embeddings - theirs.embeddings).norm() / theirs.embeddings.norm())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--sizes", nargs="+", default=["640x480", "1024x1024"])
    parser.add_argument("--dtype", default="float32", help="of transformers")
    args = parser.parse_args()
    for text in args.sizes:
        width, height = map(int, text.split("x"))
        ours = in_tessera(args.build, args.model, (width, height), args.threads)
        dtype = getattr(torch, args.dtype)
        theirs = in_transformers(args.model, (width, height), args.threads, dtype)
        print(
            f"{text}: Tessera {ours.wall:.2f} s ({ours.cpu:.2f} of CPU), transformers "
            f"{theirs.wall:.2f} s ({theirs.cpu:.2f} of CPU); "
            f"the embeddings differ by {relative_error(ours, theirs):.1e}"
        )


if __name__ == "__main__":
    main()
