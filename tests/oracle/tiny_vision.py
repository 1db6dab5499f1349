"""Writes tiny random checkpoints with a vision tower, and what transformers makes of them.

In tests/: python -m oracle.tiny_vision fixtures
"""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from accuracy.metrics import Rows, log_softmax, mean_kl
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModelForImageTextToText,
    PreTrainedModel,
)

from oracle.layout import Json, published_tensors, write_json
from oracle.tiny import main, random_weight, save_expected
from oracle.tiny_configs import DENSE, MOE, hybrid

# So few tokens that a request's top logprobs are all of them. Text uses those below the first mark.
VISION_START, VISION_END, IMAGE, VIDEO, VOCABULARY = range(16, 21)
DECODED = 6  # tokens at the end, which are the model's own greedy choices


@dataclass
class Recipe:
    text: Json
    tower: Json
    processor: Json
    sizes: list[tuple[int, int]]  # of the images, which need no resizing
    root: str  # of the tower's tensors


RECIPES = {
    # Heads of 72, as in the large towers. The first image has two tiles of keys, one short.
    "tiny-vision-moe": Recipe(
        MOE["text_config"] | {"num_experts": 4, "num_experts_per_tok": 2},
        {"hidden_size": 144, "num_heads": 2, "intermediate_size": 176, "patch_size": 8},
        {"image_mean": [0.5] * 3, "image_std": [0.5] * 3},
        [(176, 112), (32, 80)],
        "model.visual.",
    ),
    # With YaRN, M-RoPE sections that leave a pair to time, and an image one token high.
    "tiny-vision-dense": Recipe(
        {key: value for key, value in DENSE.items() if key != "architectures"}
        | {"rope_parameters": DENSE["rope_parameters"] | {"mrope_section": [4, 2, 2]}},
        {"hidden_size": 48, "num_heads": 3, "intermediate_size": 80, "patch_size": 4},
        {"image_mean": [0.48, 0.41, 0.33], "image_std": [0.27, 0.22, 0.31]},
        [(40, 96), (56, 8), (24, 16)],
        "model.language_model.visual.",
    ),
}


def write_configs(folder: Path, recipe: Recipe) -> None:
    text = copy.deepcopy(recipe.text) | hybrid(layers=2, interval=2) | {"vocab_size": VOCABULARY}
    is_moe = "num_experts" in text
    tower = recipe.tower | {
        "depth": 2,
        "out_hidden_size": text["hidden_size"],
        "temporal_patch_size": 2,
        "spatial_merge_size": 2,
        "num_position_embeddings": 49,
    }
    config = {
        "architectures": [f"Qwen3_5{'Moe' * is_moe}ForConditionalGeneration"],
        "model_type": "qwen3_5" + "_moe" * is_moe,
        "tie_word_embeddings": False,
        "text_config": text | {"tie_word_embeddings": False},
        "vision_config": tower,
        "vision_start_token_id": VISION_START,
        "vision_end_token_id": VISION_END,
        "image_token_id": IMAGE,
        "video_token_id": VIDEO,
    }
    processor = recipe.processor | {
        "image_processor_type": "Qwen2VLImageProcessor",
        "size": {"shortest_edge": 64, "longest_edge": 32768},
        "patch_size": tower["patch_size"],
        "temporal_patch_size": 2,
        "merge_size": 2,
    }
    write_json(folder / "config.json", config)
    write_json(folder / "preprocessor_config.json", processor)


def tower_weight(rng: np.random.Generator, name: str, shape: torch.Size) -> Tensor:
    values = torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))
    if len(shape) == 1:
        return 0.3 * values + ("norm" in name and name.endswith("weight"))
    # The merger's activations reach where the two kinds of GELU differ the most.
    gain = 2 if "merger.linear_fc1" in name else 1
    return values * (0.5 if "pos_embed" in name else gain / shape[1:].numel() ** 0.5)


def random_model(folder: Path) -> tuple[PreTrainedModel, dict[str, Tensor]]:
    """The model in FP32, and its tensors as they are stored."""
    config = AutoConfig.from_pretrained(folder)
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float32).float().eval()
    rng = np.random.default_rng(0)
    weights = {
        name: tower_weight(rng, name, parameter.shape)
        if ".visual." in name
        else random_weight(rng, name, parameter.shape, plain=False)
        for name, parameter in sorted(model.named_parameters())
    }
    tensors = published_tensors(weights, unfused=())
    model.load_state_dict(tensors)
    return model, tensors


@torch.no_grad()
def logprobs(model: PreTrainedModel, tokens: list[int], images: Json) -> Rows:
    ids = torch.tensor([tokens])
    kinds = (ids == model.config.image_token_id).int()
    logits = model(ids, mm_token_type_ids=kinds, use_cache=False, **images).logits[0]
    return log_softmax(logits.float().numpy())


def write_fixture(folder: Path) -> None:
    """The folder's name selects the recipe."""
    recipe, rng = RECIPES[folder.name], np.random.default_rng(1)
    folder.mkdir(parents=True, exist_ok=True)
    write_configs(folder, recipe)
    model, tensors = random_model(folder)
    stored = {name.replace("model.visual.", recipe.root): value for name, value in tensors.items()}
    save_file(stored, folder / "model.safetensors", {"format": "pt"})

    pictures, tokens = [], []
    for index, (width, height) in enumerate(recipe.sizes):
        pictures.append(Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8)))
        pictures[-1].save(folder / f"{index}.png")
        count = width * height // (2 * recipe.tower["patch_size"]) ** 2
        tokens += rng.integers(VISION_START, size=5).tolist()
        tokens += [VISION_START, *[IMAGE] * count, VISION_END]
    tokens += rng.integers(VISION_START, size=9).tolist()
    images = dict(AutoImageProcessor.from_pretrained(folder)(pictures, return_tensors="pt"))
    for _ in range(DECODED):
        choices = logprobs(model, tokens, images)[-1, :VISION_START]
        assert np.diff(np.sort(choices))[-1] > 1e-2, "rounding could change the reply"
        tokens.append(int(choices.argmax()))

    exact = logprobs(model, tokens, images)
    narrow = AutoModelForImageTextToText.from_config(model.config, dtype=torch.bfloat16).eval()
    narrow.load_state_dict(tensors)
    figures = {"bfloat16_kl": mean_kl(exact, logprobs(narrow, tokens, images))}
    save_expected(folder, tokens, exact, figures)


if __name__ == "__main__":
    main(__doc__, RECIPES, write_fixture)
