"""Qwen3-Next's MTP head, which transformers lacks: its decoder layer, wired as vLLM does."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.models.qwen3_next.modeling_qwen3_next import (
    Qwen3NextDecoderLayer,
    Qwen3NextRMSNorm,
)

DEPTH = 3

# The tokens that the model has run when it drafts. Some drafts cross from one KV page to the next.
LENGTHS = [1, 2, 9, 33, 62, 63, 64, 65, 96]

# Rounding must not decide which token is drafted.
LEAST_MARGIN = 1e-3


class Head(nn.Module):
    """Parameters have the checkpoint's names, less "mtp."."""

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        width, epsilon = config.hidden_size, config.rms_norm_eps
        self.pre_fc_norm_embedding = Qwen3NextRMSNorm(width, epsilon)
        self.pre_fc_norm_hidden = Qwen3NextRMSNorm(width, epsilon)
        self.fc = nn.Linear(2 * width, width, bias=False)
        attention = config.layer_types.index("full_attention")
        self.layers = nn.ModuleList([Qwen3NextDecoderLayer(config, attention)])
        self.norm = Qwen3NextRMSNorm(width, epsilon)

    def forward(self, trunk: PreTrainedModel, hidden: Tensor, following: list[int]) -> Tensor:
        """[token, width], from each normalised hidden state and the token that follows it."""
        embeddings = trunk.embed_tokens(torch.tensor(following))
        halves = [self.pre_fc_norm_embedding(embeddings), self.pre_fc_norm_hidden(hidden)]
        x, count = self.fc(torch.cat(halves, -1))[None], len(following)
        angles = trunk.rotary_emb(x, torch.arange(count)[None])
        causal = torch.full((1, 1, count, count), -torch.inf).triu(1)
        return self.norm(self.layers[0](x, angles, causal))[0]


def load_head(config: PreTrainedConfig, tensors: dict[str, Tensor]) -> Head:
    """The experts are stored one by one."""
    weights = {n[4:]: x.float() for n, x in tensors.items() if n.startswith("mtp.")}
    prefix, experts = "layers.0.mlp.experts", range(config.num_experts)
    gate, up, down = (
        torch.stack([weights.pop(f"{prefix}.{e}.{part}_proj.weight") for e in experts])
        for part in ("gate", "up", "down")
    )
    weights |= {f"{prefix}.gate_up_proj": torch.cat([gate, up], 1), f"{prefix}.down_proj": down}
    head = Head(config)
    head.load_state_dict(weights)
    return head.eval()


@torch.no_grad()
def expected_drafts(folder: Path, model: PreTrainedModel, tokens: list[int]) -> dict[str, Tensor]:
    """Greedy drafts [length, turn], once the token after each of LENGTHS is known too."""
    if model.config.model_type != "qwen3_next":
        return {}
    head = load_head(model.config, load_file(folder / "model.safetensors"))
    states = model.model(torch.tensor([tokens]), use_cache=False).last_hidden_state[0]
    ids = torch.zeros(len(LENGTHS), DEPTH, dtype=torch.int32)
    logits = torch.zeros(ids.shape)
    for case, length in enumerate(LENGTHS):
        hidden, following = states[:length], tokens[1 : length + 1]
        for turn in range(DEPTH):
            last = head(model.model, hidden, following)[-1:]
            (best, second), (token, _) = model.lm_head(last[0]).topk(2)
            assert best - second > LEAST_MARGIN
            ids[case, turn], logits[case, turn] = token, best
            hidden, following = torch.cat([hidden, last]), [*following, int(token)]
    lengths = torch.tensor(LENGTHS, dtype=torch.int32)
    return {"draft_lengths": lengths, "draft_tokens": ids, "draft_logits": logits}
