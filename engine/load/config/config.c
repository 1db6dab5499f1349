#include "engine/load/config/config.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/kernel/kernel.h"
#include "engine/load/config/family.h"
#include "engine/load/config/gguf_config.h"
#include "engine/load/config/rope.h"

// Far above any real model, and low enough that no size overflows.
enum {
    MAX_HEADS = 256,
    MAX_HIDDEN_SIZE = 1 << 15,
    MAX_FFN_WIDTH = 1 << 17,
};

// The name under which this config has a setting of its family, or should have it.
static const char *key_name(const Fields *fields, const Family *family, Key key) {
    const KeyNames *names = &family->keys[key];
    const bool by_alias =
        names->json_alias && !field(fields, names->json) && field(fields, names->json_alias);
    return by_alias ? names->json_alias : names->json;
}

// `otherwise` is for a family that has none.
static float read_multiplier(Fields *fields, const Family *family, Key key, float otherwise) {
    return family_has(family, key)
               ? (float)field_number(fields, key_name(fields, family, key), 1, 1e-6, 1e6)
               : otherwise;
}

static void refuse(Fields *fields, bool present, const char *what) {
    if (present)
        fields_fail(fields, STATUS_UNSUPPORTED, "%s is not implemented; use a model without it",
                    what);
}

static bool names_silu(Fields *fields, const char *key) {
    return IS_AMONG(field_text(fields, key, "silu"), "silu", "swish");
}

// Settings that would change the result if they were passed over.
static void refuse_variants(Fields *fields) {
    refuse(fields, field_flag(fields, "attention_bias", false), "attention_bias");
    refuse(fields, field_flag(fields, "mlp_bias", false), "mlp_bias");
    refuse(fields, !field_flag(fields, "attn_output_gate", true), "attn_output_gate = false");
    refuse(fields, json_count(field(fields, "mlp_only_layers")) > 0, "mlp_only_layers");
    refuse(fields, field_count(fields, "decoder_sparse_step", 1, MAX_LAYERS) > 1,
           "a decoder_sparse_step above 1");
    refuse(fields, field_flag(fields, "use_sliding_window", false), "use_sliding_window");
    refuse(fields, json_count(field(fields, "dual_chunk_attention_config")) > 0,
           "dual_chunk_attention_config");
    refuse(fields, !field_flag(fields, "is_causal", true), "is_causal = false");
    refuse(fields, !names_silu(fields, "hidden_act"), "a hidden_act other than silu");
    refuse(fields, !names_silu(fields, "output_gate_type"), "an output_gate_type other than swish");
}

// layer_types may be longer than the model, so that num_hidden_layers alone can shorten it.
static void read_layer_kinds(Fields *fields, ModelConfig *config) {
    const bool hybrid = config->family->has_delta_layers;
    const Json *types = field(fields, "layer_types"), *type = json_first(types);
    const int interval = hybrid ? field_count(fields, "full_attention_interval", 4, MAX_LAYERS) : 1;
    for (int i = 0; i < config->layer_count; i++, type = json_next(type)) {
        LayerKind kind = (i + 1) % interval == 0 ? LAYER_ATTENTION : LAYER_DELTA;
        if (str_is(json_string(type), "full_attention"))
            kind = LAYER_ATTENTION;
        else if (hybrid && str_is(json_string(type), "linear_attention"))
            kind = LAYER_DELTA;
        else if (hybrid ? types : type)
            fields_fail(fields, STATUS_INVALID,
                        "layer_types has no valid entry for layer %d; each of the "
                        "num_hidden_layers needs %sfull_attention",
                        i, hybrid ? "linear_attention or " : "");
        config->layer_kinds[i] = kind;
        config->layers_of_kind[kind]++;
    }
}

static void read_attention(Fields *fields, ModelConfig *config) {
    AttentionConfig *attention = &config->attention;
    const Family *family = config->family;
    attention->gated = family->output_gate;
    attention->qk_norm = family->qk_norm;
    attention->query_heads = field_count(fields, "num_attention_heads", REQUIRED, MAX_HEADS);
    attention->kv_heads =
        field_count(fields, "num_key_value_heads", attention->query_heads, MAX_HEADS);
    const int usual_size =
        family->head_size ? family->head_size : config->hidden_size / attention->query_heads;
    attention->head_size = field_width(fields, "head_dim", usual_size, MAX_HEAD_SIZE);
    attention->scale = read_multiplier(fields, family, KEY_ATTENTION_MULTIPLIER,
                                       1 / sqrtf((float)attention->head_size));
    if (attention->query_heads % attention->kv_heads != 0 ||
        attention->query_heads / attention->kv_heads > MAX_QUERIES)
        fields_fail(fields, STATUS_INVALID,
                    "num_attention_heads is %d; it must be num_key_value_heads (%d) times a whole "
                    "number up to %d",
                    attention->query_heads, attention->kv_heads, MAX_QUERIES);
}

// Within its window, windowed attention is full attention. Qwen's configs switch theirs off.
static void limit_to_window(Fields *fields, ModelConfig *config) {
    const char *key = field(fields, "attention_chunk_size") ? "attention_chunk_size"
                      : field(fields, "use_sliding_window") ? NULL
                                                            : "sliding_window";
    const double window = key ? field_number(fields, key, 0, -1, INT32_MAX) : 0;
    if (window >= 1 && window < config->max_positions) {
        config->max_positions = (int)window;
        log_info("the context is at most %d tokens, which is the config's %s", (int)window, key);
    }
}

static void read_delta(Fields *fields, DeltaConfig *delta) {
    delta->key_heads = field_count(fields, "linear_num_key_heads", REQUIRED, MAX_HEADS);
    delta->value_heads = field_count(fields, "linear_num_value_heads", REQUIRED, MAX_HEADS);
    delta->key_size = field_width(fields, "linear_key_head_dim", REQUIRED, MAX_HEAD_SIZE);
    delta->value_size = field_width(fields, "linear_value_head_dim", REQUIRED, MAX_HEAD_SIZE);
    delta->strips_per_head = 1;
    delta->conv_taps = field_count(fields, "linear_conv_kernel_dim", 4, MAX_CONV_TAPS);
    if (delta->value_heads % delta->key_heads != 0)
        fields_fail(fields, STATUS_INVALID,
                    "linear_num_value_heads is %d; it must be a multiple of linear_num_key_heads "
                    "(%d)",
                    delta->value_heads, delta->key_heads);
}

static void read_ffn(Fields *fields, const Family *family, FfnConfig *ffn) {
    if (family_has(family, KEY_DENSE_WIDTH))
        ffn->dense_width =
            field_width(fields, key_name(fields, family, KEY_DENSE_WIDTH), REQUIRED, MAX_FFN_WIDTH);
    if (!family_has(family, KEY_EXPERTS))
        return;
    ffn->experts =
        field_count(fields, key_name(fields, family, KEY_EXPERTS), REQUIRED, MAX_EXPERTS);
    ffn->active_experts = field_count(fields, key_name(fields, family, KEY_ACTIVE_EXPERTS),
                                      REQUIRED, MIN(ffn->experts, MAX_ACTIVE_EXPERTS));
    ffn->expert_width =
        field_width(fields, key_name(fields, family, KEY_EXPERT_WIDTH), REQUIRED, MAX_FFN_WIDTH);
    ffn->normalizes_top_k =
        family->top_k_norm == TOP_K_NORMALIZED ||
        field_flag(fields, "norm_topk_prob", family->top_k_norm == TOP_K_UNLESS_DISABLED);
}

static void read_scales(Fields *fields, ModelConfig *config) {
    const Family *family = config->family;
    const float residual = read_multiplier(fields, family, KEY_RESIDUAL_MULTIPLIER, 1);
    config->norm_epsilon = (float)field_number(fields, "rms_norm_eps", 1e-6, 1e-30, 1);
    config->residual_epsilon = config->norm_epsilon / (residual * residual);
    config->embedding_scale =
        read_multiplier(fields, family, KEY_EMBEDDING_MULTIPLIER, 1) / residual;
    config->logits_scale = 1 / read_multiplier(fields, family, KEY_LOGITS_DIVISOR, 1);
}

static Status read_geometry(const Json *root, const Json *patch, ModelConfig *config,
                            Error *error) {
    const Family *family;
    TRY(family_find(json_string(json_first(json_get(root, "architectures"))),
                    json_get_string(root, "model_type"), &family, error));
    const Json *nested = json_get(root, "text_config");
    Fields fields = {.objects = {nested ? nested : root, root}, .error = error};

    *config = (ModelConfig){.family = family};
    refuse_variants(&fields);
    config->vocab_size = field_count(&fields, "vocab_size", REQUIRED, MAX_VOCABULARY);
    config->hidden_size = field_width(&fields, "hidden_size", REQUIRED, MAX_HIDDEN_SIZE);
    config->layer_count = field_count(&fields, "num_hidden_layers", REQUIRED, MAX_LAYERS);
    config->max_positions =
        field_count(&fields, "max_position_embeddings", REQUIRED, MAX_POSITIONS);
    read_scales(&fields, config);
    read_layer_kinds(&fields, config);
    read_attention(&fields, config);
    rope_read(&fields, patch, config);
    limit_to_window(&fields, config);
    if (config->layers_of_kind[LAYER_DELTA] > 0)
        read_delta(&fields, &config->delta);
    read_ffn(&fields, family, &config->ffn);

    // The head belongs to the outer model, so here the top level comes first.
    fields.objects[0] = root;
    fields.objects[1] = nested;
    config->tied_head = field_flag(&fields, "tie_word_embeddings", false);
    return fields.status;
}

// Free the root even on failure.
static Status read_patched(const char *model, const Json *overrides, Json **root, Error *error) {
    TRY(model_is_gguf(model) ? gguf_read_json(model, gguf_read_config, root, error)
                             : model_read_json(model, "config.json", root, error));
    Json *nested = (Json *)json_get(*root, "text_config");
    if (json_type(nested) == JSON_OBJECT)
        TRY(json_merge(nested, overrides, error));
    return json_type(*root) == JSON_OBJECT ? json_merge(*root, overrides, error) : STATUS_OK;
}

Status config_read_json(const char *model, const Json *overrides, Json **root, Error *error) {
    const Status status = read_patched(model, overrides, root, error);
    if (status != STATUS_OK)
        json_free(root);
    return status;
}

Status config_read(const char *model, const Json *overrides, ModelConfig *config,
                   GenerationConfig *generation, Error *error) {
    AUTO_FREE char *path = model_file_path(model, "config.json");
    AUTO(json_free) Json *root = NULL;
    TRY(read_patched(model, overrides, &root, error));
    const Status status = read_geometry(root, overrides, config, error);
    if (status == STATUS_OK)
        return generation_read(model, root, config->family, generation, error);
    error_prefix(error, "%s%s", path, overrides ? " with --hf-overrides" : "");
    return status;
}
