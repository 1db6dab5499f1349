"""Writes the tiny quantized checkpoints, and what transformers makes of their decoded weights.

In tests/: python -m oracle.quantized.write fixtures/quantized [NAME]...
"""

import itertools
import re
import tempfile
from pathlib import Path

import numpy as np
import torch
from accuracy.metrics import mean_kl
from safetensors.torch import save_file
from torch import Tensor

from oracle import mtp, reference, tiny
from oracle.layout import published_tensors, write_json
from oracle.quantized import ggml, rounding
from oracle.quantized.codec import Codec, Encoded
from oracle.quantized.recipes import RECIPES, Gguf, Safetensors
from oracle.quantized.rounding import Kind
from oracle.tiny_configs import MOE

# Crosses a KV page and three delta chunks.
LENGTH = 101

# Not even int8 activations may decide which experts a run takes. One such token would outweigh
# the rest of a mean KL.
LEAST_ROUTER_MARGIN = 0.3

STACKS = {"gate_up_proj": ["gate_proj", "up_proj"], "down_proj": ["down_proj"]}


def make_uneven(weights: dict[str, Tensor]) -> None:
    """Makes neighbouring scales differ, and one row's so small that narrow types go subnormal."""
    rng = np.random.default_rng(3)
    for name, weight in weights.items():
        if name.endswith(("_proj.weight", "in_proj_qkvz.weight")):
            tiles = weight.view(len(weight) // 16, 16, -1, 32)
            tiles *= torch.from_numpy(rng.uniform(0.4, 1.5, (len(tiles), 1, tiles.shape[2], 1)))
            weight[5] *= 2**-15


def encode_stack(
    codec: Codec, weights: list[dict[str, Tensor]], rng: np.random.Generator
) -> tuple[dict[str, Tensor], dict[str, Encoded]]:
    """`weights` has the parts of each expert. Gives the stack's tensors, and each part decoded."""
    stack = codec(torch.stack([torch.cat(list(parts.values())) for parts in weights]), rng)
    return stack.tensors, {
        name: Encoded({}, decoded.clone(), stack.kind)
        for parts, expert in zip(weights, stack.decoded, strict=True)
        for name, decoded in zip(parts, expert.chunk(len(parts)), strict=True)
    }


def write_safetensors(
    folder: Path, recipe: Safetensors, weights: dict[str, Tensor]
) -> dict[str, Encoded]:
    rng = np.random.default_rng(2)
    encoded: dict[str, Encoded] = {}
    tensors: dict[str, Tensor] = {}
    is_nested = recipe.text["model_type"].endswith("_text")
    for (layer, stack_codec), stack in itertools.product(enumerate(recipe.stacks), STACKS):
        parent = f"layers.{layer}.mlp.experts"
        names = [
            [f"model.{parent}.{expert}.{part}.weight" for part in STACKS[stack]]
            for expert in range(recipe.text["num_experts"])
        ]
        own, parts = encode_stack(stack_codec, [{n: weights[n] for n in ns} for ns in names], rng)
        tensors |= {f"model.language_model.{parent}.{stack}{tail}": x for tail, x in own.items()}
        encoded |= parts
    for name, weight in weights.items():
        if name in encoded:
            continue
        module, _, suffix = name.rpartition(".")
        codec = next(
            (c for pattern, c in recipe.codecs.items() if re.search(pattern, module)), None
        )
        as_it_is = Encoded({suffix: weight}, weight.float(), Kind.FLOAT)
        encoded[name] = codec(weight, rng) if codec else as_it_is
        stored = module.replace("model.", "model.language_model.") if is_nested else module
        tensors |= {f"{stored}.{s}": x.contiguous() for s, x in encoded[name].tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = MOE | {"text_config": recipe.text} if is_nested else recipe.text
    write_json(folder / "config.json", config | {"quantization_config": recipe.quantization_config})
    return encoded


def write_expected(folder: Path, decoded: Path, kinds: dict[str, Kind]) -> None:
    model = reference.load(decoded)
    model.set_experts_implementation("eager")
    tokens = tiny.clearly_routed_tokens(model, LENGTH, LEAST_ROUTER_MARGIN)
    exact = reference.logprobs(model, tokens)

    def simulated_kl(arithmetic: rounding.Arithmetic, kv: rounding.Rounder) -> float:
        with rounding.Rounding(model, kinds, arithmetic, kv):
            return mean_kl(exact, reference.logprobs(model, tokens))

    default = max(simulated_kl(a, rounding.bfloat16) for a in (rounding.INT8, rounding.BFLOAT16))
    narrow = reference.logprobs(reference.load(decoded, torch.bfloat16), tokens)
    figures = {
        "bfloat16_kl": mean_kl(exact, narrow),
        "default_kl_bound": 2 * default,
        "int8_kv_kl": simulated_kl(rounding.FLOAT32, rounding.int8_kv),
    }
    drafts = mtp.expected_drafts(decoded, model, tokens)
    tiny.save_expected(folder, tokens, exact, figures, **drafts)


def write_fixture(folder: Path) -> None:
    """The folder's name selects the recipe."""
    recipe = RECIPES[folder.name]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        decoded = Path(scratch)
        write_json(decoded / "config.json", recipe.text)
        weights = published_tensors(tiny.random_weights(decoded), unfused=("",))
        make_uneven(weights)
        if isinstance(recipe, Gguf):
            encoded = ggml.write(folder / "model.gguf", recipe.text, weights, recipe.types)
        else:
            encoded = write_safetensors(folder, recipe, weights)
        assert all(each.decoded.dtype == torch.float32 for each in encoded.values())
        tensors = {name: each.decoded.contiguous() for name, each in encoded.items()}
        save_file(tensors, decoded / "model.safetensors", {"format": "pt"})
        write_expected(folder, decoded, {name: each.kind for name, each in encoded.items()})


if __name__ == "__main__":
    tiny.main(__doc__, RECIPES, write_fixture)
