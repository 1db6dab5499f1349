"""Qwen3.5-MoE with its MTP head, written for fast training. Names are the checkpoint's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TEXT = "model.language_model."
CHUNK = 32


@torch.compile(dynamic=True)
def scaled_rms(rows: Tensor, weight: Tensor) -> Tensor:
    return rows * (rows.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return scaled_rms(x.flatten(0, -2), weight).view(x.shape)


@torch.compile(dynamic=True)
def causal_conv(x: Tensor, taps: Tensor) -> Tensor:
    padded = F.pad(x, (0, 0, 3, 0))
    return F.silu(sum((padded[:, i : i - 3] * taps[i] for i in range(3)), x * taps[3]))


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    """Interleaved M-RoPE. x: [batch, head, token, 256]; positions: [batch, token, 3]."""
    pair = torch.arange(32)
    angle = (positions[..., pair % 3] * 1e7 ** (-pair / 32))[:, None]
    a, b, rest = x.split([32, 32, 192], -1)
    return torch.cat(
        [a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin(), rest], -1
    )


def delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """The chunked gated delta rule. Each input is [batch, head, token, width]."""
    q, k, v, g, beta = (t.unflatten(2, (-1, CHUNK)) for t in (q, k, v, g, beta))
    g = g.cumsum(3)
    decay = (g - g.mT).tril().exp().tril()
    mixing = (beta * (k @ k.mT) * decay).tril(-1)
    eye = torch.eye(CHUNK).expand_as(mixing)
    inverse = torch.linalg.solve_triangular(mixing, eye, upper=False, unitriangular=True) * beta.mT
    parts = (inverse @ v, (inverse * g.exp().mT) @ k, q * g.exp(), (q @ k.mT) * decay,
             k * (g[..., -1:, :] - g).exp(), g[..., -1:, :].exp())  # fmt: skip
    state, outputs = torch.zeros(*v.shape[:2], k.shape[-1], v.shape[-1]), []
    chunks = (part.unbind(2) for part in parts)
    for value, seen, query, local, key, kept in zip(*chunks, strict=True):
        update = value - seen @ state
        outputs.append(query @ state + local @ update)
        state = state * kept + key.mT @ update
    return torch.cat(outputs, 2)


class Network:
    def __init__(self, weights: dict[str, Tensor], config: dict[str, Any]) -> None:
        self.w, self.config = weights, config
        self.imbalance = torch.zeros(())

    def linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self.w[name + ".weight"])

    def norm(self, x: Tensor, name: str) -> Tensor:
        return rms_norm(x, 1 + self.w[name + ".weight"])

    def delta(self, x: Tensor, p: str) -> Tensor:
        keys = self.config["linear_num_key_heads"]
        mixed = causal_conv(
            self.linear(x, p + "in_proj_qkv"), self.w[p + "conv1d.weight"][:, 0].T.contiguous()
        )
        heads = mixed.unflatten(-1, (-1, 128)).transpose(1, 2)
        qk, v = heads.split([2 * keys, heads.shape[1] - 2 * keys], 1)
        q, k = qk.repeat_interleave(v.shape[1] // keys, 1).chunk(2, 1)
        q, k = (t * (t.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for t in (q, k))
        g = -self.w[p + "A_log"].exp() * F.softplus(
            self.linear(x, p + "in_proj_a") + self.w[p + "dt_bias"]
        )
        beta = self.linear(x, p + "in_proj_b").sigmoid()
        out = delta_rule(q * 128**-0.5, k, v, g.mT[..., None], beta.mT[..., None]).transpose(1, 2)
        out = rms_norm(out, self.w[p + "norm.weight"]).flatten(2)
        return self.linear(out * F.silu(self.linear(x, p + "in_proj_z")), p + "out_proj")

    def attention(self, x: Tensor, positions: Tensor, p: str) -> Tensor:
        q, gate = self.linear(x, p + "q_proj").unflatten(-1, (-1, 512)).transpose(1, 2).chunk(2, -1)
        k, v = (
            self.linear(x, p + n).unflatten(-1, (-1, 256)).transpose(1, 2)
            for n in ("k_proj", "v_proj")
        )
        q, k = (
            rotate(self.norm(q, p + "q_norm"), positions),
            rotate(self.norm(k, p + "k_norm"), positions),
        )
        out = (
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            * gate.sigmoid()
        )
        return self.linear(out.transpose(1, 2).flatten(2), p + "o_proj")

    def experts(self, x: Tensor, p: str) -> Tensor:
        rows, count, top = (
            x.flatten(0, 1),
            self.config["num_experts"],
            self.config["num_experts_per_tok"],
        )
        scores = self.linear(rows, p + "gate")
        best, chosen = scores.topk(top)
        order, load = chosen.flatten().argsort(), chosen.flatten().bincount(minlength=count)
        self.imbalance = (
            self.imbalance + count * (scores.softmax(-1).mean(0) * load / load.sum()).sum()
        )
        groups = rows.index_select(0, order // top).split(load.tolist())
        outputs = []
        for group, up, down in zip(
            groups, self.w[p + "experts.gate_up_proj"], self.w[p + "experts.down_proj"], strict=True
        ):
            a, b = F.linear(group, up).chunk(2, -1)
            outputs.append(F.linear(F.silu(a) * b, down))
        routed = torch.cat(outputs) * best.softmax(-1).flatten()[order, None]
        s = p + "shared_expert"
        shared = self.linear(
            F.silu(self.linear(rows, s + ".gate_proj")) * self.linear(rows, s + ".up_proj"),
            s + ".down_proj",
        )
        shared = shared * self.linear(rows, s + "_gate").sigmoid()
        return shared.index_add(0, order // top, routed).view_as(x)

    def layer(self, x: Tensor, positions: Tensor, p: str) -> Tensor:
        h = self.norm(x, p + "input_layernorm")
        recurrent = p + "linear_attn.A_log" in self.w
        x = x + (
            self.delta(h, p + "linear_attn.")
            if recurrent
            else self.attention(h, positions, p + "self_attn.")
        )
        return x + self.experts(self.norm(x, p + "post_attention_layernorm"), p + "mlp.")

    def trunk(self, x: Tensor, positions: Tensor) -> Tensor:
        """Embeddings to the hidden states that the head reads. Tokens fill whole chunks."""
        self.imbalance = torch.zeros(())
        for index in range(self.config["num_hidden_layers"]):
            x = self.layer(x, positions, f"{TEXT}layers.{index}.")
        return self.norm(x, TEXT + "norm")

    def draft(self, hidden: Tensor, following: Tensor, positions: Tensor) -> Tensor:
        """One MTP step, from each hidden state and the embedding of the token that follows it."""
        halves = [
            self.norm(following, "mtp.pre_fc_norm_embedding"),
            self.norm(hidden, "mtp.pre_fc_norm_hidden"),
        ]
        x = self.linear(torch.cat(halves, -1), "mtp.fc")
        return self.norm(self.layer(x, positions, "mtp.layers.0."), "mtp.norm")
