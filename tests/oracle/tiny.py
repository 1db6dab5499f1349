"""Writes the tiny random checkpoints, and what transformers makes of them.

In tests/: python -m oracle.tiny fixtures [NAME]...
"""

import argparse
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

import gguf
import numpy as np
import torch
from accuracy.metrics import Rows, mean_kl
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel

from oracle import mtp, reference
from oracle.layout import Json, published_tensors, save_shards, write_json
from oracle.quantized import rounding
from oracle.tiny_configs import CONFIGS

# Crosses KV pages of 64 tokens and delta chunks of 32, and ends inside both.
LENGTH = 173

# Rounding must not decide which experts an FP32 run takes.
LEAST_ROUTER_MARGIN = 1e-3

# Nor should it in the default dtype, where one such token would outweigh the rest of a mean KL.
# Qwen3.5's fixture is left to show those.
CLEAR_ROUTER_MARGIN = 0.15

# Scales a vector until its mean square is near a norm's epsilon.
FAINT = 3e-3

# (A_log, dt_bias), dealt out to the value heads of successive layers.
DECAYS = [
    (-5.0, 0.0),  # remembers the whole sequence
    (1.0, 3.0),  # forgets at once: the inverse of a chunk's decay overflows FP32
    (-6.5, 20.0),  # softplus arguments on both sides of 20
    (-1.5, -1.0),  # remembers about ten tokens
    (-9.0, 100.0),  # the exponential inside softplus overflows FP32
    (3.5, -8.0),  # a large rate and a small step
    (-3.0, 0.5),
]

# A matrix has a standard deviation of gain / sqrt(inputs). Outputs to the residual stream are
# small, so that rounding errors do not grow from layer to layer.
GAINS = {
    "embed_tokens": 2.0,
    "lm_head": 2.0,
    "mlp.gate.": 2.0,
    "router.": 2.0,
    "out_proj": 0.25,
    "o_proj": 0.5,
    "down_proj": 0.25,
}


def random_weight(rng: np.random.Generator, name: str, shape: torch.Size, plain: bool) -> Tensor:
    """`plain` says that the model's norms multiply by w, not by 1 + w."""
    values = torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))
    if "norm" in name:
        return 0.3 * values + (plain or "linear_attn" in name)
    gain = next((gain for part, gain in GAINS.items() if part in name), 1.0)
    return values * gain / math.sqrt(shape[-1])


def add_extremes(weights: dict[str, Tensor], config: PreTrainedConfig) -> None:
    """Sets the decays, and gives every kind of norm some inputs for which its epsilon matters."""
    decays = itertools.cycle(DECAYS)
    for name, weight in weights.items():
        if name.endswith("embed_tokens.weight"):
            weight[::8] *= 4 * FAINT
        elif name.endswith("q_norm.weight"):
            for projection in ("q_proj", "k_proj"):
                weights[name.replace("q_norm", projection)][: config.head_dim] *= FAINT
        elif name.endswith("conv1d.weight"):
            width, heads = config.linear_key_head_dim, config.linear_num_key_heads
            queries_and_keys = weight[: 2 * heads * width].view(2, heads, -1)
            queries_and_keys[:, 0] *= FAINT / 4
            weight[-config.linear_value_head_dim :] *= 30 * FAINT
        elif name.endswith("A_log"):
            rates, biases = torch.tensor([next(decays) for _ in weight]).T
            weight.add_(rates)  # keeps random low bits, which BF16 would lose
            weights[name.replace("A_log", "dt_bias")].copy_(biases)


def random_weights(folder: Path) -> dict[str, Tensor]:
    """The text model's parameters, for the folder's config.json."""
    text = AutoConfig.from_pretrained(folder).get_text_config()
    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(text)
    shapes = {name: parameter.shape for name, parameter in skeleton.named_parameters()}
    if text.model_type == "qwen3_next":
        shapes |= {f"mtp.{name}": x.shape for name, x in mtp.Head(text).named_parameters()}
    rng, plain = np.random.default_rng(0), not hasattr(text, "linear_num_key_heads")
    weights = {name: random_weight(rng, name, shapes[name], plain) for name in sorted(shapes)}
    add_extremes(weights, text)
    return weights


def write_checkpoint(folder: Path, config: Json) -> None:
    write_json(folder / "config.json", config)
    weights = random_weights(folder)
    if config["model_type"].startswith("qwen3_5"):
        tensors = published_tensors(weights, unfused=("model.layers.1.", "model.layers.2."))
    else:
        tensors = {n: t.bfloat16() for n, t in published_tensors(weights, unfused=("",)).items()}
    if "text_config" in config:
        nested = {n.replace("model.", "model.language_model."): t for n, t in tensors.items()}
        save_shards(folder, nested, 3)
    else:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@torch.no_grad()
def router_margins(model: PreTrainedModel, tokens: list[int]) -> Tensor:
    """Each token's least gap between the logits of the last expert taken and the first left."""
    if not hasattr(model.config, "num_experts_per_tok"):
        return torch.full([len(tokens)], math.inf)
    logits = model(torch.tensor([tokens]), output_router_logits=True).router_logits
    best = torch.stack(logits).topk(model.config.num_experts_per_tok + 1).values
    return (best[..., -2] - best[..., -1]).amin(0)


def choose_tokens(model: PreTrainedModel) -> list[int]:
    rng = np.random.default_rng(1)
    while True:
        tokens = rng.integers(model.config.vocab_size, size=LENGTH).tolist()
        if router_margins(model, tokens).min() > LEAST_ROUTER_MARGIN:
            return tokens


def clearly_routed_tokens(model: PreTrainedModel, length: int, margin: float) -> list[int]:
    """Draws the first token with a close routing decision again, until there is none."""
    rng = np.random.default_rng(1)
    tokens = rng.integers(model.config.vocab_size, size=length).tolist()
    while len(close := (router_margins(model, tokens) < margin).nonzero()):
        tokens[close[0]] = int(rng.integers(model.config.vocab_size))
    return tokens


def save_expected(
    folder: Path, tokens: list[int], exact: Rows, figures: Json, **more: Tensor
) -> None:
    tensors = {
        "tokens": torch.tensor(tokens, dtype=torch.int32),
        "logprobs": torch.from_numpy(exact).float(),
    }
    save_file(tensors | more, folder / "expected.safetensors")
    write_json(folder / "expected.json", figures)


@torch.no_grad()
def quantized_kls(folder: Path, tokens: list[int], exact: Rows) -> Json:
    """With the projections, the head and their inputs rounded as llama.cpp does them.

    There are none for a model whose rows are not whole blocks.
    """
    figures = {}
    for kind in (gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0):
        model = reference.load(folder)
        model.set_experts_implementation("eager")
        matrices = [x for name, x in model.named_parameters() if "_proj" in name]
        for matrix in [*matrices, model.lm_head.weight]:
            if matrix.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
                return {}
            blocks = gguf.quantize(matrix.detach().numpy(), kind)
            matrix.copy_(torch.from_numpy(gguf.dequantize(blocks, kind)))
        kinds: dict[str, rounding.Kind] = defaultdict(lambda: rounding.Kind.CODES)
        with rounding.Rounding(model, kinds, rounding.INT8, rounding.bfloat16):
            figures[f"{kind.name.lower()}_kl"] = mean_kl(exact, reference.logprobs(model, tokens))
    return figures


def write_expected(folder: Path) -> None:
    """`toggled_logprobs` are those with the other value of norm_topk_prob."""
    model = reference.load(folder)
    if model.config.model_type.startswith("qwen3_5"):
        tokens = choose_tokens(model)
    else:
        tokens = clearly_routed_tokens(model, LENGTH, CLEAR_ROUTER_MARGIN)
    exact = reference.logprobs(model, tokens)
    rounded = reference.logprobs(reference.load(folder, torch.bfloat16), tokens)
    figures = {"bfloat16_kl": mean_kl(exact, rounded)} | quantized_kls(folder, tokens, exact)
    more = mtp.expected_drafts(folder, model, tokens)
    if hasattr(model.config, "norm_topk_prob"):
        toggled = reference.load(folder, norm_topk_prob=not model.config.norm_topk_prob)
        assert router_margins(toggled, tokens).min() > LEAST_ROUTER_MARGIN
        more["toggled_logprobs"] = torch.from_numpy(reference.logprobs(toggled, tokens)).float()
    save_expected(folder, tokens, exact, figures, **more)


def write_fixture(folder: Path) -> None:
    """The folder's name selects the config."""
    folder.mkdir(parents=True, exist_ok=True)
    write_checkpoint(folder, CONFIGS[folder.name])
    write_expected(folder)


def main(description: str, names: Iterable[str], write: Callable[[Path], None]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", type=Path, help="gets one folder for each checkpoint")
    parser.add_argument("names", nargs="*", default=list(names))
    arguments = parser.parse_args()
    for name in arguments.names:
        write(arguments.out / name)


if __name__ == "__main__":
    main(__doc__, CONFIGS, write_fixture)
