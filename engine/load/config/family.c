#include "engine/load/config/family.h"

#include "engine/base/choice.h"
#include "engine/base/sizes.h"

#define DENSE_FFN [KEY_DENSE_WIDTH] = {"intermediate_size", "feed_forward_length", NULL}
#define SHARED_EXPERT                                                                              \
    [KEY_DENSE_WIDTH] = {"shared_expert_intermediate_size", "expert_shared_feed_forward_length",   \
                         NULL}
#define QWEN_EXPERTS                                                                               \
    [KEY_EXPERTS] = {"num_experts", "expert_count", "num_local_experts"},                          \
    [KEY_ACTIVE_EXPERTS] = {"num_experts_per_tok", "expert_used_count", NULL},                     \
    [KEY_EXPERT_WIDTH] = {"moe_intermediate_size", "expert_feed_forward_length", NULL}

// Three gated delta layers to each of gated attention, and an MTP head.
#define QWEN_HYBRID                                                                                \
    .zero_centered_norms = true, .qk_norm = true, .output_gate = true, .head_size = 256,           \
    .partial_rotary = 0.25, .has_delta_layers = true, .has_mtp = true

// The small models lack the generation_config.json of the large, and no config.json has that token.
#define QWEN3_5                                                                                    \
    QWEN_HYBRID, .has_vision = true, .top_k = 20, .top_p = 0.95F, .end_of_turn = "<|im_end|>"

static const Rename hybrid_gguf_names[] = {
    {"post_attention_layernorm.weight", "post_attention_norm.weight"},
    {0},
};

// As published, and then as transformers holds them.
static const Rename granite_names[] = {
    {"mlp.experts.gate_up_proj", "block_sparse_moe.input_linear.weight"},
    {"mlp.experts.down_proj", "block_sparse_moe.output_linear.weight"},
    {"mlp.gate", "block_sparse_moe.router.layer"},
    {"mlp.experts", "block_sparse_moe.experts"},
    {"mlp.gate", "block_sparse_moe.router"},
    {0},
};

static const Family families[] = {
    {
        .model_type = "qwen3_5_moe",
        .architectures = {"Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM"},
        .keys = {QWEN_EXPERTS, SHARED_EXPERT},
        .gguf = {"qwen35moe", hybrid_gguf_names, .tiles_value_heads = true},
        QWEN3_5,
    },
    {
        .model_type = "qwen3_5",
        .architectures = {"Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM"},
        .keys = {DENSE_FFN},
        .gguf = {"qwen35", hybrid_gguf_names, .tiles_value_heads = true},
        QWEN3_5,
    },
    {
        .model_type = "qwen3_next",
        .architectures = {"Qwen3NextForCausalLM"},
        .keys = {QWEN_EXPERTS, SHARED_EXPERT},
        .gguf = {"qwen3next", .renames = hybrid_gguf_names},
        QWEN_HYBRID,
        .fuses_delta_inputs = true,
        .top_k_norm = TOP_K_UNLESS_DISABLED,
    },
    {
        .model_type = "qwen3_moe",
        .architectures = {"Qwen3MoeForCausalLM"},
        .keys = {QWEN_EXPERTS},
        .gguf = {.architecture = "qwen3moe"},
        .qk_norm = true,
        .top_k_norm = TOP_K_ONLY_IF_ENABLED,
    },
    {
        .model_type = "qwen3",
        .architectures = {"Qwen3ForCausalLM"},
        .keys = {DENSE_FFN},
        .gguf = {.architecture = "qwen3"},
        .qk_norm = true,
        .head_size = 128,
    },
    {
        .model_type = "granitemoe",
        .architectures = {"GraniteMoeForCausalLM"},
        .keys =
            {
                [KEY_EXPERTS] = {"num_local_experts", "expert_count", NULL},
                [KEY_ACTIVE_EXPERTS] = {"num_experts_per_tok", "expert_used_count", NULL},
                [KEY_EXPERT_WIDTH] = {"intermediate_size", "feed_forward_length", NULL},
                [KEY_EMBEDDING_MULTIPLIER] = {"embedding_multiplier", "embedding_scale", NULL},
                [KEY_RESIDUAL_MULTIPLIER] = {"residual_multiplier", "residual_scale", NULL},
                [KEY_ATTENTION_MULTIPLIER] = {"attention_multiplier", "attention.scale", NULL},
                [KEY_LOGITS_DIVISOR] = {"logits_scaling", "logit_scale", NULL},
            },
        .renames = granite_names,
        .gguf = {"granitemoe", .pairs_rotary_rows = true},
    },
    {
        .model_type = "llama",
        .architectures = {"LlamaForCausalLM"},
        .keys = {DENSE_FFN},
        .gguf = {"llama", .pairs_rotary_rows = true},
    },
};

static const Family *const families_end = families + COUNT_OF(families);

static Status refuse(Str architecture, bool is_gguf, Error *error) {
    AUTO(buffer_free) Buffer list = {0};
    for (const Family *family = families; family < families_end; family++)
        choice_list_name(&list, is_gguf ? family->gguf.architecture : family->model_type,
                         family - families, COUNT_OF(families));
    return FAIL(error, STATUS_UNSUPPORTED,
                "the architecture %.*s is not supported; use a text generator of %s",
                (int)MIN(architecture.size, 80), architecture.data, list.data);
}

static bool has_architecture(const Family *family, Str name) {
    return str_is(name, family->architectures[0]) ||
           (family->architectures[1] && str_is(name, family->architectures[1]));
}

static bool has_model_type(const Family *family, Str type) {
    const Str suffix = STR("_text");
    type.size -= str_ends_with(type, suffix) ? suffix.size : 0;
    return str_is(type, family->model_type);
}

Status family_find(Str architecture, Str model_type, const Family **family, Error *error) {
    const bool is_named = architecture.size > 0;
    if (!is_named && model_type.size == 0)
        return FAIL(error, STATUS_INVALID,
                    "it names no architecture; use the config.json that came with the weights");
    for (*family = families; *family < families_end; (*family)++)
        if (is_named ? has_architecture(*family, architecture)
                     : has_model_type(*family, model_type))
            return STATUS_OK;
    return refuse(is_named ? architecture : model_type, false, error);
}

Status family_find_gguf(Str architecture, const Family **family, Error *error) {
    for (*family = families; *family < families_end; (*family)++)
        if (str_is(architecture, (*family)->gguf.architecture))
            return STATUS_OK;
    return refuse(architecture, true, error);
}
