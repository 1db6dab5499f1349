"""Writes the miniature's expected.json.

In tests/: python -m oracle.miniature.expect FOLDER

Replies are transformers' own, greedy and in FP32. Drafts come from network.py, since transformers
has no MTP head.
"""

import argparse
import json
from pathlib import Path
from random import Random
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoTokenizer

from oracle.miniature import skills
from oracle.miniature.network import TEXT, Network

DRAFTS = 3


def schema(name: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in skills.PARAMETERS[name].items()}
    return {"name": name, "parameters": {"type": "object", "properties": properties}}


def load_network(folder: Path) -> Network:
    config = json.loads((folder / "config.json").read_text())["text_config"]
    w = {
        name: tensor.float()
        for name, tensor in load_file(next(folder.glob("*.safetensors"))).items()
    }
    p, experts = "mtp.layers.0.mlp.experts.", range(config["num_experts"])
    gate, up, down = (
        torch.stack([w[f"{p}{e}.{part}_proj.weight"] for e in experts])
        for part in ("gate", "up", "down")
    )
    return Network(
        w | {p + "gate_up_proj": torch.cat([gate, up], 1), p + "down_proj": down}, config
    )


def draft(network: Network, hidden: Tensor, ids: list[int]) -> list[dict[str, Any]]:
    """Greedy drafts after `ids`, given the hidden states of all but the last of them."""
    drafts, ids = [], list(ids)
    for _ in range(DRAFTS):
        positions = torch.arange(len(hidden))[None, :, None].expand(-1, -1, 3)
        following = network.w[TEXT + "embed_tokens.weight"][ids[1:]]
        last = network.draft(hidden[None], following[None], positions)[0, -1:]
        logit, token = network.linear(last, "lm_head")[0].max(0)
        drafts.append({"id": token.item(), "logit": round(logit.item(), 5)})
        hidden, ids = torch.cat([hidden, last]), [*ids, token.item()]
    return drafts


def accepted_lengths(network: Network, hidden: Tensor, ids: list[int], known: int) -> list[int]:
    """Tokens gained by each verifying step, once the first `known` of `ids` are out."""
    gains = []
    while known < len(ids):
        guesses = [d["id"] for d in draft(network, hidden[: known - 1], ids[:known])]
        right = [guess == token for guess, token in zip(guesses, ids[known:], strict=False)]
        gains.append(min([*right, False].index(False) + 1, len(ids) - known))
        known += gains[-1]
    return gains


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    tokenizer, network, rng = AutoTokenizer.from_pretrained(folder), load_network(folder), Random(1)
    cases: list[dict[str, Any]] = []
    for skill in [s for s in skills.SKILLS if s is not skills.look] * 2:
        exchange, thinking = skill(rng), len(cases) % 4 != 3
        opening = [{"role": "system", "content": exchange.system}] if exchange.system else []
        tools = [{"type": "function", "function": schema(name)} for name in exchange.tools] or None
        for turn in (i for i, m in enumerate(exchange.messages) if m["role"] == "assistant"):
            messages = opening + exchange.messages[:turn]
            prompt = tokenizer.apply_chat_template(
                messages, tools, add_generation_prompt=True, enable_thinking=thinking
            ).input_ids
            output = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=200)
            ids = output[0].tolist()
            hidden = model.model(input_ids=torch.tensor([ids])).last_hidden_state[0]
            best = model.lm_head(hidden[len(prompt) - 1 : -1]).topk(2).values
            cases.append(
                {
                    "messages": messages,
                    "tools": tools,
                    "enable_thinking": thinking,
                    "prompt_ids": prompt,
                    "reply": tokenizer.decode(ids[len(prompt) :]),
                    "reply_ids": ids[len(prompt) :],
                    "least_margin": round((best[:, 0] - best[:, 1]).min().item(), 3),
                    "first_drafts": draft(network, hidden[: len(prompt)], ids[: len(prompt) + 1]),
                    "accepted_lengths": accepted_lengths(network, hidden, ids, len(prompt) + 1),
                }
            )
    lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    (folder / "expected.json").write_text(f"[\n{lines}\n]\n")
    gains = [gain for case in cases for gain in case["accepted_lengths"]]
    print(f"{len(cases)} replies; mean accepted length {sum(gains) / len(gains):.3f}")


if __name__ == "__main__":
    main()
