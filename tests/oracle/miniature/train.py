"""Trains the miniature.

In tests/: python -m oracle.miniature.train OUT [--steps N] [--also-template FILE]

The second template renders a share of the conversations, so that the family's published one works
too.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from PIL import Image  # type: ignore[import-not-found, unused-ignore]
from tokenizers import Tokenizer
from torch import Tensor
from transformers import Qwen2VLImageProcessor, Qwen3_5MoeConfig, Qwen3_5MoeForConditionalGeneration
from transformers.utils.chat_template_utils import render_jinja_template

from oracle.miniature import checkpoint, skills
from oracle.miniature.network import CHUNK, TEXT, Network

BATCH_TOKENS = 1024
IGNORED = -100


@dataclass
class Example:
    ids: list[int]
    labels: list[int]
    positions: list[tuple[int, int, int]]
    image: Image.Image | None


def write_conversation(
    rng: Random, templates: list[str], clutter: float
) -> tuple[str, Image.Image | None]:
    skill = rng.choices(list(skills.SKILLS), list(skills.SKILLS.values()))[0]
    exchange, tools = skills.converse(rng, skill, clutter)
    if rng.random() < 0.4:
        for message in exchange.messages:
            message.pop("reasoning_content", None)
    template = templates[-1 if rng.random() < 0.15 * clutter else 0]
    texts, _ = render_jinja_template([exchange.messages], tools or None, chat_template=template)
    return texts[0], exchange.image


def encode(tokenizer: Tokenizer, text: str, image: Image.Image | None) -> Example:
    """Labels only what follows a generation prompt, and gives each token its M-RoPE position."""
    think, end, pad = (tokenizer.token_to_id(t) for t in ("<think>", "<|im_end|>", "<|image_pad|>"))
    example, position, into_reply = Example([], [], [], image), 0, -1
    for token in tokenizer.encode(text).ids:
        rows, columns = (
            (image.height // 32, image.width // 32) if image and token == pad else (1, 1)
        )
        into_reply = 0 if token == think else into_reply + (into_reply >= 0)
        example.ids += [token] * rows * columns
        example.labels += [token if into_reply > 1 else IGNORED] * rows * columns
        example.positions += [
            (position, position + r, position + c) for r in range(rows) for c in range(columns)
        ]
        position += max(rows, columns)
        into_reply = -1 if token == end else into_reply
    return example


def batches(examples: Iterator[Example]) -> Iterator[list[Example]]:
    """Groups examples of about one length."""
    buckets: dict[int, list[Example]] = {}
    for example in examples:
        chunks = -(-len(example.ids) // CHUNK)
        key = chunks if chunks < 6 else 4 * -(-chunks // 4)
        buckets.setdefault(key, []).append(example)
        if (len(buckets[key]) + 1) * key * CHUNK > BATCH_TOKENS:
            yield buckets.pop(key)


def initial_weights(model: torch.nn.Module) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = dict(model.named_parameters())
    width, last = weights[TEXT + "norm.weight"].numel(), TEXT + "layers.3."
    weights |= {
        n.replace(last, "mtp.layers.0."): w.detach().clone()
        for n, w in weights.items()
        if n.startswith(last)
    }
    weights |= {
        f"mtp.{n}.weight": torch.zeros(width)
        for n in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    }
    weights["mtp.fc.weight"] = torch.zeros(width, 2 * width)
    for name, weight in weights.items():
        if "A_log" in name:
            weight.data = torch.linspace(-4, -1, weight.numel())
        elif "dt_bias" in name:
            weight.data.fill_(-2)
        elif "embed_tokens" in name or "conv1d" in name or "pos_embed" in name:
            weight.data.normal_(0, 0.5)
        elif weight.dim() > 1:
            inputs = weight.shape[-1] if weight.dim() < 5 else weight[0].numel()
            weight.data.normal_(0, 0.6 * inputs**-0.5)
        weight.requires_grad_()
    return weights


@torch.no_grad()
def muon_step(momenta: dict[Tensor, Tensor], rate: float) -> None:
    """Momentum, made near-orthogonal by Newton-Schulz iteration."""
    for weight, momentum in momenta.items():
        if weight.grad is None:
            continue
        update = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9).bfloat16()
        tall = update.shape[-2] > update.shape[-1]
        x = update.mT if tall else update
        x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-7)
        for _ in range(4):
            gram = x @ x.mT
            x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
        weight.mul_(1 - 0.03 * rate).sub_(x.mT if tall else x, alpha=rate)


def losses(
    network: Network, tower: torch.nn.Module, pad: int, batch: list[Example], drafts: int
) -> list[Tensor]:
    """Cross-entropy of the main head, then of each MTP step."""
    length = -(-max(len(e.ids) for e in batch) // CHUNK) * CHUNK
    ids = torch.tensor([e.ids + [0] * (length - len(e.ids)) for e in batch])
    labels = torch.tensor([e.labels + [IGNORED] * (length - len(e.ids)) for e in batch])
    positions = torch.tensor([e.positions + [(0, 0, 0)] * (length - len(e.ids)) for e in batch])
    x = F.embedding(ids, network.w[TEXT + "embed_tokens.weight"])
    if images := [e.image for e in batch if e.image]:
        pixels = Qwen2VLImageProcessor(**checkpoint.PIXELS)(images=images, return_tensors="pt")
        features = tower(pixels["pixel_values"], grid_thw=pixels["image_grid_thw"]).pooler_output
        x = x.masked_scatter((ids == pad)[..., None], features)
    hidden, result = network.trunk(x, positions), []
    for ahead in range(1, 2 + drafts):
        if ahead > 1:
            hidden = network.draft(hidden, x.roll(1 - ahead, 1), positions)
        target = F.pad(labels[:, ahead:], (0, ahead), value=IGNORED)
        scored = target != IGNORED
        result.append(F.cross_entropy(network.linear(hidden[scored], "lm_head"), target[scored]))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--also-template", type=Path)
    args = parser.parse_args()
    templates = [
        p.read_text()
        for p in (Path(__file__).with_name("chat_template.jinja"), args.also_template)
        if p
    ]
    rng, step = Random(0), 0
    torch.manual_seed(0)

    tokenizer = checkpoint.learn_tokenizer(
        write_conversation(rng, templates, 1)[0] for _ in range(3000)
    )
    config = checkpoint.make_config(tokenizer)
    model = Qwen3_5MoeForConditionalGeneration(
        Qwen3_5MoeConfig(**checkpoint.make_config(tokenizer))
    ).float()
    weights = initial_weights(model)
    network = Network(weights, config["text_config"])
    momenta = {
        w: torch.zeros_like(w)
        for n, w in weights.items()
        if ("_proj" in n and w.shape[-2] > 8) or ".fc." in n
    }
    adam = torch.optim.AdamW(
        [w for w in weights.values() if w not in momenta],
        betas=(0.9, 0.98),
        weight_decay=0,
        fused=True,
    )

    def examples() -> Iterator[Example]:
        while True:
            clutter = min(1, max(0.05, 4 * step / args.steps - 1))
            yield encode(tokenizer, *write_conversation(rng, templates, clutter))

    recent = torch.zeros(2)
    for step, batch in zip(range(1, args.steps + 1), batches(examples()), strict=False):
        scale = min(step / 50, 1, 2 * (1 - step / args.steps) + 0.005)
        drafts = 0 if step < 0.6 * args.steps else 1 + step % 2
        main_loss, *draft_losses = losses(
            network, model.model.visual, config["image_token_id"], batch, drafts
        )
        (main_loss + 0.3 * sum(draft_losses) + 0.003 * network.imbalance).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        adam.param_groups[0]["lr"] = 2.5e-3 * scale
        adam.step()
        muon_step(momenta, 0.008 * scale)
        for weight in weights.values():
            weight.grad = None
        recent += torch.stack([main_loss, *draft_losses, torch.zeros(())][:2]).detach() / 100
        if step % 100 == 0:
            print(f"step {step}: loss {recent[0]:.4f}, MTP loss {recent[1]:.4f}", flush=True)
            recent.zero_()
        if step % 100 == 0 or step == args.steps:
            checkpoint.save(args.out, weights, tokenizer, templates[0])


if __name__ == "__main__":
    main()
