"""The tiny checkpoints' config.json files.

Sizes differ wherever two could be confused. Widths are multiples of 16, but often not of 32.
"""

from oracle.layout import Json


def hybrid(layers: int, interval: int) -> Json:
    """What the text configs of MoE and dense Qwen3.5 have in common."""
    kinds = ["linear_attention"] * (interval - 1) + ["full_attention"]
    return {
        "dtype": "bfloat16",
        "num_hidden_layers": layers,
        "full_attention_interval": interval,
        "layer_types": kinds * (layers // interval),
        "attention_bias": False,
        "attn_output_gate": True,
        "hidden_act": "silu",
        "linear_conv_kernel_dim": 4,
        "mamba_ssm_dtype": "float32",
        "max_position_embeddings": 4096,
        "eos_token_id": 2,
    }


MOE: Json = {
    "architectures": ["Qwen3_5MoeForConditionalGeneration"],
    "model_type": "qwen3_5_moe",
    "tie_word_embeddings": False,
    "text_config": {
        "model_type": "qwen3_5_moe_text",
        **hybrid(layers=4, interval=2),
        "vocab_size": 251,
        "hidden_size": 80,
        "rms_norm_eps": 1e-6,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 48,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 48,
        "num_experts": 16,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 48,
        "shared_expert_intermediate_size": 48,
        "mlp_only_layers": [],
        "mtp_num_hidden_layers": 1,  # declared but absent, as in a fine-tune saved by transformers
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10_000_000,
            "partial_rotary_factor": 0.25,
            "mrope_interleaved": True,
            "mrope_section": [2, 2, 2],
        },
    },
}

DENSE: Json = {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "tie_word_embeddings": True,
    **hybrid(layers=6, interval=3),
    "vocab_size": 203,
    "hidden_size": 96,
    "intermediate_size": 176,
    "rms_norm_eps": 1e-5,  # unlike the L2 norm's, which is always 1e-6
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 48,
    "linear_value_head_dim": 16,
    "output_gate_type": "swish",
    # Of the 8 rotary pairs, YaRN leaves 2 alone, blends 3 and stretches 3.
    "rope_parameters": {
        "rope_type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 1024,
        "rope_theta": 10_000,
        "partial_rotary_factor": 0.5,
        "mrope_interleaved": True,
        "mrope_section": [3, 3, 2],
    },
}

LLAMA: Json = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "vocab_size": 131,
    "hidden_size": 96,
    "intermediate_size": 112,
    "num_hidden_layers": 3,
    "rms_norm_eps": 1e-5,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 48,
    "attention_bias": False,
    "mlp_bias": False,
    "hidden_act": "silu",
    "max_position_embeddings": 4096,
    "rope_theta": 50_000,
    "rope_scaling": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

# The rest have the keys of their families' published files, which transformers 4 wrote. Four KV
# heads allow two slices or four, and rows are whole blocks of Q8_0 and Q4_0.
PUBLISHED: Json = {
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 3,
    "num_key_value_heads": 4,
    "attention_dropout": 0.0,
    "hidden_act": "silu",
    "initializer_range": 0.02,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "rope_scaling": None,
    "use_cache": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
ROUTED: Json = {"output_router_logits": False, "router_aux_loss_coef": 0.001}
QWEN_ROUTED: Json = {**ROUTED, "decoder_sparse_step": 1, "mlp_only_layers": []}
NO_WINDOW: Json = {"use_sliding_window": False, "sliding_window": None, "max_window_layers": 3}

GRANITE: Json = {
    "architectures": ["GraniteMoeForCausalLM"],
    "model_type": "granitemoe",
    "tie_word_embeddings": True,
    **PUBLISHED,
    **ROUTED,
    "vocab_size": 147,
    "hidden_size": 128,
    "num_attention_heads": 8,
    "attention_bias": False,
    "rope_theta": 1_500_000.0,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "intermediate_size": 64,
    # None is a power of two, so none can be folded into BF16 weights.
    "embedding_multiplier": 2.3,
    "attention_multiplier": 0.35,
    "residual_multiplier": 0.7,
    "logits_scaling": 1.8,
    "pad_token_id": 0,
}

QWEN3: Json = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "tie_word_embeddings": True,
    **PUBLISHED,
    **NO_WINDOW,
    "vocab_size": 133,
    "hidden_size": 96,
    "num_attention_heads": 8,
    "head_dim": 32,
    "attention_bias": False,
    "rope_theta": 1_000_000,
    "intermediate_size": 160,
}

QWEN3_MOE: Json = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "tie_word_embeddings": False,
    **PUBLISHED,
    **QWEN_ROUTED,
    **NO_WINDOW,
    "vocab_size": 137,
    "hidden_size": 96,
    "num_attention_heads": 12,
    "head_dim": 16,
    "attention_bias": False,
    "rope_theta": 1_000_000.0,
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "norm_topk_prob": False,
    "moe_intermediate_size": 64,
    "intermediate_size": 208,  # of no layer
}

# Nothing here says that the checkpoint has an MTP layer.
QWEN3_NEXT: Json = {
    "architectures": ["Qwen3NextForCausalLM"],
    "model_type": "qwen3_next",
    "tie_word_embeddings": False,
    **PUBLISHED,
    **QWEN_ROUTED,
    "use_sliding_window": False,
    "full_attention_interval": 2,
    "vocab_size": 139,
    "hidden_size": 64,
    "num_attention_heads": 8,
    "head_dim": 32,
    "rope_theta": 10_000,
    "partial_rotary_factor": 0.5,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 12,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "norm_topk_prob": True,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 96,
    "intermediate_size": 208,  # of no layer
}

CONFIGS = {
    "tiny-moe": MOE,
    "tiny-dense": DENSE,
    "tiny-llama": LLAMA,
    "tiny-granite": GRANITE,
    "tiny-qwen3": QWEN3,
    "tiny-qwen3-moe": QWEN3_MOE,
    "tiny-qwen3-next": QWEN3_NEXT,
}
