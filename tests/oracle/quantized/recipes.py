"""What each quantized checkpoint holds. In a hybrid, layer 0 is gated delta and 1 attention."""

from dataclasses import dataclass

import torch

from oracle.layout import Json
from oracle.quantized import compressed
from oracle.quantized.codec import ActivationOrders, Codec, floats, stacked
from oracle.quantized.compressed import BlockFp8, Compressed, GroupOrdered
from oracle.quantized.stacks import TransformersFp8, modelopt_stacked_fp8, modelopt_stacked_nvfp4
from oracle.quantized.toolkits import Awq, Gptq, modelopt_fp8, modelopt_nvfp4, quark_mxfp4
from oracle.tiny_configs import GRANITE, MOE, QWEN3, QWEN3_MOE, QWEN3_NEXT, hybrid

BASE: Json = {
    **MOE["text_config"],
    **hybrid(layers=2, interval=2),
    "vocab_size": 67,
    "hidden_size": 128,
    "head_dim": 32,
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 32,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
    "rope_parameters": MOE["text_config"]["rope_parameters"] | {"mrope_section": [2, 1, 1]},
}

GROUPS_OF_128 = BASE | {
    "hidden_size": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "num_experts": 3,
    "moe_intermediate_size": 128,
    "shared_expert_intermediate_size": 128,
}

# Matrices span several blocks of 128 x 128, and end inside them.
RAGGED_BLOCKS = BASE | {
    "hidden_size": 160,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 96,
    "num_experts": 3,
    "moe_intermediate_size": 192,
}

# Each of two slices has about half of every group of an output projection.
WIDE_HEADS = BASE | {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "linear_num_value_heads": 8,
    "num_experts": 3,
    "rope_parameters": BASE["rope_parameters"] | {"mrope_section": [4, 2, 2]},
}

GROUPS_OF_256 = BASE | {
    "hidden_size": 512,
    "num_attention_heads": 8,
    "linear_num_value_heads": 8,
    "num_experts": 3,
    "moe_intermediate_size": 256,
    "shared_expert_intermediate_size": 32,
}

# The other families, with their routers as published.
TWO_LAYERS: Json = {"num_hidden_layers": 2, "vocab_size": 67}
FEW_EXPERTS: Json = {"num_experts": 3, "num_experts_per_tok": 2, "norm_topk_prob": True}
SMALL_GRANITE = GRANITE | TWO_LAYERS | {"num_local_experts": 3, "tie_word_embeddings": False}
SMALL_MOE = QWEN3_MOE | TWO_LAYERS | FEW_EXPERTS
# A key head has 160 rows of in_proj_qkvz, so blocks of 128 straddle q, k, v and z.
SMALL_NEXT = QWEN3_NEXT | TWO_LAYERS | FEW_EXPERTS | {"num_key_value_heads": 2, "head_dim": 16}
TWO_BLOCKS: Json = {"hidden_size": 160}

# Patterns that are searched for in a module's name.
MIXERS = r"_attn\.(in_proj_qkv|in_proj_z|\w+_proj)$"
FEED_FORWARD = r"mlp\..*_proj$"
LARGE = f"({MIXERS}|{FEED_FORWARD})"
WITH_QKVZ = f"{LARGE}|in_proj_qkvz"
FIRST, SECOND = rf"layers\.0\..*{LARGE}", rf"layers\.1\..*{LARGE}"


@dataclass
class Safetensors:
    text: Json
    codecs: dict[str, Codec]  # the first pattern that matches wins; with none, a module is BF16
    quantization_config: Json
    stacks: tuple[Codec, ...] = ()  # for each layer's routed experts, if they are stored at once


@dataclass
class Gguf:
    text: Json
    types: dict[str, str]


def compressed_tensors(text: Json, codecs: dict[str, Compressed]) -> Safetensors:
    return Safetensors(text, dict(codecs), compressed.config(codecs))


def packed(preset: str, group: int | None) -> Compressed:
    strategy = "group" if group else "channel"
    return Compressed("pack-quantized", preset, {"strategy": strategy, "group_size": group})


def gptq(group: int, **members: object) -> Json:
    return {"quant_method": "gptq", "bits": 4, "group_size": group, "desc_act": False} | members


def awq(group: int, *unconverted: str) -> Json:
    return {
        "quant_method": "awq",
        "bits": 4,
        "group_size": group,
        "zero_point": True,
        "version": "gemm",
        "modules_to_not_convert": list(unconverted),
    }


def in_layers(**roles: str) -> dict[str, str]:
    """Each role has the types of layers 0 and 1, with a dash where the layer lacks it."""
    return {
        f"blk.{layer}.{role}": kind
        for role, kinds in roles.items()
        for layer, kind in enumerate(kinds.split())
        if kind != "-"
    }


FP8_BLOCKS = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}
FP8_ROWS = Compressed("float-quantized", "FP8_DYNAMIC")
FP4_GROUPS = {"dtype": "fp4", "qscheme": "per_group", "group_size": 32, "scale_format": "e8m0"}

# One up has an order of its own, and the others have their gate's.
ORDERS = ActivationOrders()
GROUP_ORDERED = {
    r"experts\.1\.up_proj": GroupOrdered(32, False, ORDERS.new),
    r"layers\.0\..*up_proj": GroupOrdered(32, False, ORDERS.same),
    FIRST: GroupOrdered(32, False, ORDERS.new),
    "up_proj": GroupOrdered(32, True, ORDERS.same),
    r"o_proj|lm_head": GroupOrdered(64, True, ORDERS.new),
    SECOND: GroupOrdered(32, True, ORDERS.new),
}

RECIPES: dict[str, Safetensors | Gguf] = {
    "fp8-block": Safetensors(
        RAGGED_BLOCKS,
        {FIRST: BlockFp8(torch.bfloat16), SECOND: BlockFp8(torch.float32)},
        FP8_BLOCKS,
    ),
    "ct-w4a16": compressed_tensors(GROUPS_OF_128, {LARGE: packed("W4A16", 128)}),
    "ct-w4a16-zeros": compressed_tensors(
        BASE, {FIRST: packed("W4A16_ASYM", 32), SECOND: packed("W4A16_ASYM", 64)}
    ),
    "ct-w8a16": compressed_tensors(
        BASE, {FIRST: packed("W8A16", 32), SECOND: packed("W8A16", None)}
    ),
    "ct-w8a8": compressed_tensors(
        BASE, {f"{LARGE}|in_proj_[ab]$": Compressed("int-quantized", "W8A8")}
    ),
    "ct-fp8": compressed_tensors(
        BASE,
        {
            FIRST: FP8_ROWS,
            SECOND: Compressed("float-quantized", "FP8"),  # a scale a matrix
        },
    ),
    "ct-nvfp4": compressed_tensors(BASE, {LARGE: Compressed("nvfp4-pack-quantized", "NVFP4")}),
    "ct-mxfp4": compressed_tensors(BASE, {LARGE: Compressed("mxfp4-pack-quantized", "MXFP4A16")}),
    # Neither is named in the config. Qwen's files are like layer 0, and most others like layer 1.
    "gptq-symmetric": Safetensors(
        GROUPS_OF_128,
        {FIRST: Gptq("gptq_v2", 128, symmetric=True), SECOND: Gptq("gptq", 128, symmetric=True)},
        gptq(128, sym=True),
    ),
    "gptq-v1": Safetensors(BASE, {LARGE: Gptq("gptq", 32)}, gptq(32, sym=False)),
    "gptq-v2": Safetensors(
        BASE,
        {"self_attn.*_proj": Gptq("gptq_v2", 64, bits=8), LARGE: Gptq("gptq_v2", 64)},
        gptq(64, sym=False, checkpoint_format="gptq_v2", dynamic={"+:.*self_attn": {"bits": 8}}),
    ),
    "awq": Safetensors(
        BASE,
        {r"layers\.0\.mlp\.experts": floats(torch.float16), LARGE: Awq(32)},
        awq(32, "layers.0.mlp.experts", "in_proj_a", "in_proj_b"),
    ),
    "modelopt-nvfp4": Safetensors(
        BASE,
        {MIXERS: modelopt_fp8, f"{FEED_FORWARD}|lm_head": modelopt_nvfp4},
        {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"},
    ),
    "quark-mxfp4": Safetensors(
        BASE,
        {rf"{MIXERS}|mlp\.experts": quark_mxfp4},
        {
            "quant_method": "quark",
            "global_quant_config": {
                "weight": FP4_GROUPS | {"is_dynamic": False},
                "input_tensors": FP4_GROUPS | {"is_dynamic": True},
            },
            "export": {"weight_format": "real_quantized", "pack_method": "reorder"},
            "exclude": ["lm_head", "*shared_expert*", "*mlp.gate", "*in_proj_a", "*in_proj_b"],
        },
    ),
    "ordered-ct-w4a16": Safetensors(
        BASE, dict(GROUP_ORDERED), compressed.group_ordered_config(GROUP_ORDERED)
    ),
    "ordered-gptq": Safetensors(
        WIDE_HEADS,
        {
            r"layers\.0\.mlp\.experts\.0\.up_proj": floats(torch.float16),
            r"layers\.0\.mlp\.shared_expert\.up_proj": Gptq("gptq", 64, bits=8, order=ORDERS.new),
            r"\.(o|out)_proj": Gptq("gptq", 128, order=ORDERS.new),
            "up_proj": Gptq("gptq", 32, order=ORDERS.same),
            LARGE: Gptq("gptq", 32, order=ORDERS.new),
        },
        gptq(
            32,
            sym=False,
            desc_act=True,
            dynamic={
                r"+:.*\.0\.mlp\.shared_expert\.up_proj": {"bits": 8, "group_size": 64},
                r"+:.*\.(o|out)_proj": {"group_size": 128},
            },
        ),
    ),
    "stacked-fp8": Safetensors(
        BASE,
        {LARGE: Compressed("float-quantized", "FP8_BLOCK", {"block_structure": [32, 32]})},
        FP8_BLOCKS | {"weight_block_size": [32, 32]},
        stacks=(TransformersFp8((32, 32)),) * 2,
    ),
    "stacked-modelopt": Safetensors(
        BASE,
        {LARGE: modelopt_nvfp4},
        {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"},
        stacks=(modelopt_stacked_nvfp4, modelopt_stacked_fp8),
    ),
    "granite-ct-fp8": Safetensors(
        SMALL_GRANITE,
        {MIXERS: FP8_ROWS, "put_linear": stacked(FP8_ROWS)},
        compressed.config({f"{MIXERS}|put_linear": FP8_ROWS}),
    ),
    "qwen3-awq": Safetensors(QWEN3 | TWO_LAYERS, {LARGE: Awq(32)}, awq(32)),
    "qwen3-moe-fp8-block": Safetensors(
        SMALL_MOE | TWO_BLOCKS, {LARGE: BlockFp8(torch.bfloat16)}, FP8_BLOCKS
    ),
    "qwen3-moe-gptq": Safetensors(
        SMALL_MOE, {LARGE: Gptq("gptq", 32, symmetric=True)}, gptq(32, sym=True)
    ),
    "qwen3-next-fp8-block": Safetensors(
        SMALL_NEXT | TWO_BLOCKS, {WITH_QKVZ: BlockFp8(torch.float32)}, FP8_BLOCKS
    ),
    # These two pack eight rows' codes or zero points into a word, across the fused projections.
    "qwen3-next-awq": Safetensors(SMALL_NEXT, {f"{WITH_QKVZ}|in_proj_ba": Awq(32)}, awq(32)),
    "qwen3-next-ct-w4a16": compressed_tensors(
        SMALL_NEXT, {f"{WITH_QKVZ}|in_proj_ba": packed("W4A16_ASYM", 32)}
    ),
    "gguf-blocks": Gguf(
        BASE,
        {"token_embd": "Q4_1", "output": "Q8_0"}
        | in_layers(
            attn_qkv="Q5_0 -",
            attn_gate="Q4_0 -",
            ssm_alpha="Q8_0 -",
            ssm_beta="F16 -",
            ssm_out="Q4_1 -",
            attn_q="- IQ4_NL",
            attn_k="- BF16",
            attn_v="- F16",
            attn_output="- Q5_1",
            ffn_gate_exps="Q4_0 MXFP4",
            ffn_up_exps="Q4_0 Q5_1",
            ffn_down_exps="Q8_0 MXFP4",
            ffn_gate_shexp="Q8_0 F32",
            ffn_up_shexp="Q8_0 Q4_1",
            ffn_down_shexp="IQ4_NL Q5_0",
        ),
    ),
    "gguf-k-quants": Gguf(
        GROUPS_OF_256,
        {"token_embd": "Q4_K", "output": "Q6_K"}
        | in_layers(
            attn_qkv="Q5_K -",
            attn_gate="IQ4_XS -",
            ssm_alpha="Q4_K -",
            ssm_beta="Q4_K -",
            ssm_out="Q6_K -",
            attn_q="- Q4_K",
            attn_k="- Q4_K",
            attn_v="- Q6_K",
            attn_output="- IQ4_XS",
            ffn_gate_exps="Q4_K IQ4_XS",
            ffn_up_exps="Q4_K Q4_K",
            ffn_down_exps="Q5_K Q4_K",
            ffn_gate_shexp="Q6_K Q5_K",
            ffn_up_shexp="Q6_K Q5_K",
            ffn_down_shexp="Q8_0 Q8_0",
        ),
    ),
    "gguf-low-bits": Gguf(
        GROUPS_OF_256,
        {"token_embd": "IQ2_S", "output": "Q3_K"}
        | in_layers(
            attn_qkv="IQ3_S -",
            attn_gate="IQ1_M -",
            ssm_alpha="TQ1_0 -",
            ssm_beta="TQ2_0 -",
            ssm_out="IQ3_XXS -",
            attn_q="- Q2_K",
            attn_k="- IQ1_S",
            attn_v="- IQ2_XS",
            attn_output="- IQ2_XXS",
            ffn_gate_exps="IQ2_XXS IQ2_XS",
            ffn_up_exps="IQ2_XXS IQ2_S",
            ffn_down_exps="IQ2_S Q2_K",
            ffn_gate_shexp="Q2_K IQ3_XXS",
            ffn_up_shexp="Q3_K IQ3_S",
            ffn_down_shexp="Q8_0 F16",
        ),
    ),
}
