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

CONFIGS = {"tiny-moe": MOE, "tiny-dense": DENSE, "tiny-llama": LLAMA}
