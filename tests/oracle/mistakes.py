"""Mistakes that an implementation could make, as edits to transformers' source."""

import ast
import inspect
import textwrap
from dataclasses import dataclass
from types import ModuleType

import pytest


@dataclass(frozen=True)
class Edit:
    """Replaces `old` with `new` in a function, or in the method `Class.name`.

    Class names lack the model's prefix, so that one edit serves several families.
    """

    target: str
    old: str
    new: str

    def apply(self, patch: pytest.MonkeyPatch, module: ModuleType, prefix: str) -> None:
        class_name, _, name = self.target.rpartition(".")
        owner = getattr(module, prefix + class_name) if class_name else module
        source = inspect.getsource(owner)
        tree = ast.parse(source)
        definition = next(n for n in ast.walk(tree) if getattr(n, "name", None) == name)
        # This leaves out the decorators, which would swap in optional GPU kernels.
        source = textwrap.dedent(ast.get_source_segment(source, definition, padded=True) or "")
        assert self.old in source, f"{self.target} has changed in transformers"
        defined: dict[str, object] = {}
        exec(source.replace(self.old, self.new), vars(module), defined)
        patch.setattr(owner, name, defined[name])


NORM, GATED_NORM = "RMSNorm.forward", "RMSNormGated.forward"
DELTA, RECURRENCE = "GatedDeltaNet.forward", "torch_recurrent_gated_delta_rule"
CHUNKED = "torch_chunk_gated_delta_rule"
ATTENTION, ROTATION = "Attention.forward", "apply_rotary_pos_emb"
ANGLES = "TextRotaryEmbedding.forward"
EXPERTS, MOE = "Experts.forward", "SparseMoeBlock.forward"

NORMS = {
    "norm without 1 +": Edit(NORM, "1.0 + self.weight", "self.weight"),
    "1 + w rounded to BF16": Edit(
        NORM, "(1.0 + self.weight.float())", "(1 + self.weight).bfloat16()"
    ),
    "layer norm with half its epsilon": Edit(
        "RMSNorm._norm", "self.eps", "self.eps / (2 if x.dim() == 3 else 1)"
    ),
    "q and k norms with half their epsilon": Edit(
        "RMSNorm._norm", "self.eps", "self.eps / (2 if x.dim() == 4 else 1)"
    ),
    "gated norm with half its epsilon": Edit(GATED_NORM, "_epsilon", "_epsilon / 2"),
    "gated norm with 1 +": Edit(GATED_NORM, "self.weight *", "(1 + self.weight) *"),
    "gated norm weight rounded to BF16": Edit(GATED_NORM, "self.weight", "self.weight.bfloat16()"),
    "gate before norm": Edit(
        GATED_NORM, "hidden_states.pow(2)", "(hidden_states * F.silu(gate)).pow(2)"
    ),
    "one norm across all heads": Edit(
        DELTA,
        "self.norm(core_attn_out, z)",
        "F.rms_norm(core_attn_out.view(seq_len, -1), [self.value_dim], eps=self.layer_norm_epsilon)"
        ".view_as(z) * self.norm.weight * F.silu(z)",
    ),
    "L2 norm with a mean": Edit("l2norm", ".sum(", ".mean("),
    "L2 norm with max(norm, epsilon)": Edit("l2norm", "x * inv_norm", "F.normalize(x, 2, -1, eps)"),
}

GATED_DELTA = {
    "value head j on key head j mod Hk": Edit(
        RECURRENCE,
        "repeat_interleave(num_v_heads // num_k_heads, dim=2)",
        "repeat(1, 1, num_v_heads // num_k_heads, 1)",
    ),
    "conv taps reversed": Edit("causal_conv1d_forward", ".squeeze(1)", ".squeeze(1).flip(-1)"),
    "conv without silu": Edit(DELTA, "activation=self.activation", "activation=None"),
    "conv state taken after the conv": Edit(
        "causal_conv1d_update", "return", "conv_state[..., -1:] = out; return"
    ),
    "conv state lost between chunks": Edit(
        "causal_conv1d_forward", "fn(hidden_states,", "fn(hidden_states[..., -seq_len:],"
    ),
    "q not scaled": Edit(RECURRENCE, "query / (query.shape[-1] ** 0.5)", "query"),
    "q scaled by the value width": Edit(RECURRENCE, "query.shape[-1] **", "v_head_dim **"),
    "a and b swapped": Edit(DELTA, "beta = b.sigmoid()", "a, b = b, a; beta = b.sigmoid()"),
    "softplus overflows": Edit(DELTA, "softplus(a.float()", "softplus(threshold=1e9, input=a"),
    "softplus stops at 20": Edit(DELTA, "+ self.dt_bias)", "+ self.dt_bias).clamp(max=20)"),
    "A_log rounded to BF16": Edit(DELTA, "A_log.float()", "A_log.bfloat16().float()"),
    "update from the undecayed state": Edit(
        RECURRENCE, "(last_recurrent_state * k_t", "(initial_state * k_t"
    ),
    "output from the state before the update": Edit(
        RECURRENCE,
        "(last_recurrent_state * q_t",
        "((last_recurrent_state - k_t[..., None] * delta[..., None, :]) * q_t",
    ),
    "state transposed between steps": Edit(
        RECURRENCE, "initial_state.to(value)", "initial_state.mT.reshape(initial_state.shape)"
    ),
    "state carried in BF16": Edit(RECURRENCE, "initial_state.to", "initial_state.bfloat16().to"),
    "state lost between chunks": Edit(CHUNKED, "if initial_state is None", "if True"),
    "decay as a quotient of exponentials": Edit(
        CHUNKED,
        "pairwise_decay.exp()",
        "(cum_decay.exp()[..., None] * (-cum_decay).exp()[..., None, :]).tril()",
    ),
    "q, k and v grouped by key head, as in Qwen3-Next": Edit(
        DELTA,
        "query = query.reshape(",
        "query, key, value = mixed_qkv.unflatten(-1, (self.num_k_heads, -1))"
        ".tensor_split([self.head_k_dim, 2 * self.head_k_dim], -1); query = query.reshape(",
    ),
    "A_log taken as -exp(A_log), as in GGUF": Edit(
        DELTA, "-self.A_log.float().exp()", "self.A_log"
    ),
}

GATED_ATTENTION = {
    "q_proj split into halves": Edit(
        ATTENTION,
        ".view(*input_shape, -1, self.head_dim * 2), 2, dim=-1",
        ".view(hidden_shape), 2, dim=-2",
    ),
    "silu as the attention gate": Edit(ATTENTION, "torch.sigmoid(gate)", "F.silu(gate)"),
    "query head m on KV head m mod Hkv": Edit(
        "repeat_kv", "hidden_states.reshape(", "hidden_states.transpose(1, 2).reshape("
    ),
    "whole head rotated": Edit(
        ROTATION,
        "rotary_dim = cos.shape[-1]",
        "rotary_dim = q.shape[-1]; "
        "cos, sin = (t.repeat_interleave(rotary_dim // t.shape[-1], -1) for t in (cos, sin))",
    ),
    "exponent divided by the head size": Edit(
        ANGLES,
        "* self.inv_freq.to(",
        "* self.inv_freq.pow(self.config.rope_parameters['partial_rotary_factor']).to(",
    ),
    "neighbours paired": Edit(
        ROTATION,
        "q[..., rotary_dim:]",
        "q[..., rotary_dim:]; order = torch.arange(rotary_dim).view(-1, 2).T.flatten(); "
        "q_rot, k = q[..., order], torch.cat([k[..., order], k[..., rotary_dim:]], -1)",
    ),
    "positions restart in each chunk": Edit(
        ANGLES, "position_ids.expand(", "(position_ids - position_ids.min()).expand("
    ),
}

YARN = {
    "YaRN frequencies ignored": Edit(
        ANGLES,
        "* self.inv_freq.to(",
        "* self.compute_default_rope_parameters(self.config)[0].to(",
    ),
    "YaRN magnitude ignored": Edit(ANGLES, " * self.attention_scaling", ""),
    "YaRN magnitude on the whole head": Edit(
        ROTATION, "q_pass], dim", "q_pass * (cos**2 + sin**2)[..., :1]], dim"
    ),
    "YaRN ramp from the stretched length": Edit(
        "TextRotaryEmbedding.__init__",
        "super().__init__()",
        "nn.Module.__init__(self); config.rope_parameters['original_max_position_embeddings'] *= 4",
    ),
}

ROUTING = {
    "top-k weights not renormalised": Edit("TopKRouter.forward", "router_top_value /=", "_ ="),
    "shared expert without its gate": Edit(
        MOE, "F.sigmoid(self.shared_expert_gate(hidden_states_reshaped)) * ", ""
    ),
    "shared gate normalised with the routed weights": Edit(
        MOE,
        "expert_output + shared_expert_output",
        "(expert_output + shared_expert_output)"
        " / (1 + self.shared_expert_gate(hidden_states_reshaped).sigmoid())",
    ),
    "fused experts transposed": Edit(
        EXPERTS, "down_proj[expert_idx]", "down_proj[expert_idx].view(-1, self.hidden_dim).T"
    ),
    "gate and up rows interleaved": Edit(
        EXPERTS, ".chunk(2, dim=-1)", ".unflatten(-1, (-1, 2)).unbind(-1)"
    ),
    "gate and up swapped": Edit(EXPERTS, "gate, up =", "up, gate ="),
}

PLAIN_NORMS = {"norm with 1 +": Edit(NORM, "self.weight *", "(1 + self.weight) *")}

MULTIPLIERS = {
    "embeddings not multiplied": Edit("Model.forward", " * self.embedding_multiplier", ""),
    "logits multiplied": Edit("ForCausalLM.forward", "logits / self", "logits * self"),
    "a tied head multiplied as the embeddings are": Edit(
        "ForCausalLM.forward", "logits / self", "logits * self.config.embedding_multiplier / self"
    ),
    "scores divided by the root of the head size": Edit(
        ATTENTION, "=self.scaling", "=self.head_dim**-0.5"
    ),
    "scores scaled both ways": Edit(
        ATTENTION, "=self.scaling", "=self.scaling / self.head_dim**0.5"
    ),
    "the residual multiplied": Edit(
        "DecoderLayer.forward", "residual + hidden_states *", "(residual + hidden_states) *"
    ),
    "the experts' output not multiplied": Edit(
        "DecoderLayer.forward",
        "moe(hidden_states)",
        "moe(hidden_states) / self.residual_multiplier",
    ),
    "softmax over all experts": Edit(
        "TopKRouter.forward",
        "torch.softmax(top_k_logits, dim=-1)",
        "router_logits.softmax(-1).gather(-1, top_k_index)",
    ),
    "gate and up swapped": ROUTING["gate and up swapped"],
}

HEAD_NORMS = {
    "no q norm": Edit(ATTENTION, "self.q_norm(", "("),
    "k normalised with q's weights": Edit(ATTENTION, "self.k_norm(", "self.q_norm("),
    "scores scaled for hidden size / heads": Edit(
        ATTENTION,
        "=self.scaling",
        "=(self.config.num_attention_heads / self.config.hidden_size)**0.5",
    ),
}

UNNORMALISED = {
    "top-k weights renormalised": Edit("TopKRouter.forward", "self.norm_topk_prob", "True"),
    "a padding row in the softmax": Edit(
        "TopKRouter.forward",
        "softmax(router_logits, dtype=torch.float, dim=-1)",
        "softmax(F.pad(router_logits, (0, 1)), dim=-1)[:, :-1]",
    ),
}

ORDERING = "GatedDeltaNet.fix_query_key_value_ordering"
FUSED_PROJECTIONS = {
    "q, k, v and z one after another, as in Qwen3.5": Edit(
        ORDERING,
        "torch.split(mixed_qkvz, split_arg_list_qkvz, dim=3)",
        "(part.unflatten(-1, (self.num_k_heads, -1)) for part in mixed_qkvz.flatten(2)"
        ".split([self.key_dim] * 2 + [self.value_dim] * 2, -1))",
    ),
    "v and z interleaved by value head": Edit(
        ORDERING,
        "b, a = ",
        "value, z = torch.cat([value, z], 3).unflatten(3, (-1, 2, self.head_v_dim)).unbind(4); "
        "b, a = ",
    ),
    "all b before all a": Edit(
        ORDERING,
        "torch.split(mixed_ba, split_arg_list_ba, dim=3)",
        "mixed_ba.flatten(2).chunk(2, 2)",
    ),
    "b and a interleaved by value head": Edit(
        ORDERING,
        "torch.split(mixed_ba, split_arg_list_ba, dim=3)",
        "mixed_ba.unflatten(3, (-1, 2)).unbind(4)",
    ),
    "a before b": Edit(ORDERING, "b, a = ", "a, b = "),
    "value heads in the order of Qwen3.5's GGUF": GATED_DELTA["value head j on key head j mod Hk"],
}

MISTAKES = {
    "tiny-moe": NORMS | GATED_DELTA | GATED_ATTENTION | ROUTING,
    "tiny-dense": NORMS | GATED_DELTA | GATED_ATTENTION | YARN,
    "tiny-granite": PLAIN_NORMS | MULTIPLIERS,
    "tiny-qwen3": PLAIN_NORMS | HEAD_NORMS,
    "tiny-qwen3-moe": PLAIN_NORMS | HEAD_NORMS | UNNORMALISED,
    "tiny-qwen3-next": FUSED_PROJECTIONS,
}
