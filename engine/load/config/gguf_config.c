// The members of config.json and of generation_config.json, from a GGUF file's keys.
#include "engine/load/config/gguf_config.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "engine/base/sizes.h"
#include "engine/files/gguf_choose.h"
#include "engine/files/gguf_vocabulary.h"
#include "engine/load/config/family.h"

#define OTHER_FILE "; use a file that llama.cpp's converter wrote"
#define KV_HEADS "attention.head_count_kv"

// A key, after its prefix, and the member that it becomes. Lists end with a NULL key.
typedef struct {
    const char *key, *member;
    bool is_optional;
} Mapping;

static const Mapping common_keys[] = {
    {"context_length", "max_position_embeddings", false},
    {"embedding_length", "hidden_size", false},
    {"attention.head_count", "num_attention_heads", false},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", false},
    {"attention.causal", "is_causal", true},
    {"rope.freq_base", "rope_theta", true},
    {"nextn_predict_layers", "mtp_num_hidden_layers", true},
    {0},
};

// The delta layers borrow the names of Mamba's keys.
static const Mapping delta_keys[] = {
    {"full_attention_interval", "full_attention_interval", true},
    {"ssm.conv_kernel", "linear_conv_kernel_dim", false},
    {"ssm.state_size", "linear_key_head_dim", false},
    {"ssm.group_count", "linear_num_key_heads", false},
    {"ssm.time_step_rank", "linear_num_value_heads", false},
    {0},
};

static const Mapping yarn_keys[] = {
    {"rope.scaling.factor", "factor", true},
    {"rope.scaling.original_context_length", "original_max_position_embeddings", true},
    {"rope.scaling.yarn_attn_factor", "attention_factor", true},
    {"rope.scaling.yarn_beta_fast", "beta_fast", true},
    {"rope.scaling.yarn_beta_slow", "beta_slow", true},
    {"rope.scaling.yarn_truncate", "truncate", true},
    {0},
};

static const Mapping sampling_keys[] = {
    {"temp", "temperature", true},
    {"top_k", "top_k", true},
    {"top_p", "top_p", true},
    {"min_p", "min_p", true},
    {"penalty_repeat", "repetition_penalty", true},
    {"xtc_probability", "xtc_probability", true},
    {"mirostat", "mirostat", true},
    {0},
};

typedef struct {
    const GgufModel *model;
    const char *prefix; // of the keys
    Json *object;       // that takes the members
} Translator;

static GgufValue get(const Translator *translator, const char *key) {
    return gguf_get_under(&translator->model->keys, translator->prefix, key);
}

static Status lacks(const Translator *translator, const char *key, Error *error) {
    return FAIL(error, STATUS_INVALID, "the key %s.%s is missing or malformed" OTHER_FILE,
                translator->prefix, key);
}

// `fallback` is for a missing key, or negative if there must be one.
static Status get_count(const Translator *translator, const char *key, int64_t fallback,
                        int64_t *count, Error *error) {
    const GgufValue value = get(translator, key);
    *count = value.data ? gguf_integer(value, -1) : fallback;
    return *count >= 0 ? STATUS_OK : lacks(translator, key, error);
}

static Status add_mapped(const Translator *translator, const Mapping *mappings, Error *error) {
    for (const Mapping *mapping = mappings; mapping->key; mapping++) {
        const GgufValue value = get(translator, mapping->key);
        if (!value.data && mapping->is_optional)
            continue;
        if (!value.data || value.is_array)
            return lacks(translator, mapping->key, error);
        gguf_add_to_json(translator->object, mapping->member, value);
    }
    return STATUS_OK;
}

static Status find_family(const GgufKeys *keys, const Family **family, Error *error) {
    const Str name = gguf_architecture(keys);
    if (name.size == 0)
        return FAIL(error, STATUS_INVALID, "it names no architecture" OTHER_FILE);
    if (str_is(name, "clip"))
        return FAIL(error, STATUS_UNSUPPORTED, "it " GGUF_IS_PROJECTOR);
    return family_find_gguf(name, family, error);
}

// Such a file has all of its model's keys.
static bool is_only_mtp_head(const Translator *translator) {
    const int64_t layers = gguf_integer(get(translator, "nextn_predict_layers"), 0);
    const int64_t blocks = gguf_integer(get(translator, "block_count"), 0);
    if (layers <= 0 || blocks <= layers)
        return false;
    char head[64];
    snprintf(head, sizeof head, "blk.%" PRId64 ".nextn.eh_proj.weight", blocks - layers);
    return gguf_find_tensor(&translator->model->file, head) &&
           !gguf_has_tensor(translator->model, "blk.0.attn_norm.weight", true);
}

static Status refuse_dialects(const Translator *translator, const Family *family, Error *error) {
    const Str type = gguf_string(gguf_get(&translator->model->keys, "general.type"));
    if (type.size > 0 && !str_is(type, "model"))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "its general.type is %.*s; give the file of a whole model",
                    (int)MIN(type.size, 40), type.data);
    if (is_only_mtp_head(translator))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "it is only an MTP head; give the language model's file, with this one beside "
                    "it");
    // Ollama's key. Its converter orders the heads as llama.cpp's does.
    const bool tiles = family->gguf.tiles_value_heads;
    if (family->has_delta_layers &&
        gguf_flag(get(translator, "ssm.v_head_reordered"), tiles) != tiles)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "ssm.v_head_reordered = %s is not implemented for %s" OTHER_FILE,
                    tiles ? "false" : "true", translator->prefix);
    if (!family_has(family, KEY_EXPERTS) && gguf_integer(get(translator, "expert_count"), 0) > 0)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "%s with experts is not implemented; use a model without them",
                    translator->prefix);
    if (!family_has(family, KEY_DENSE_WIDTH) &&
        gguf_integer(get(translator, "expert_shared_feed_forward_length"), 0) > 0)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "%s with a shared expert is not implemented; use a model without one",
                    translator->prefix);
    return STATUS_OK;
}

// Settings that would change the result if they were passed over.
static Status refuse_variants(const Translator *translator, Error *error) {
    static const struct {
        const char *key;
        double neutral, unset; // some writers mark a setting as absent with 0
    } refused[] = {
        {"rope.scaling.attn_factor", 1, 1},
        {"rope.scaling.yarn_ext_factor", 1, 1},
        {"rope.scaling.yarn_log_multiplier", 0, 0},
        {"rope.scale_linear", 1, 1},
        {"expert_weights_scale", 1, 0},
        {"expert_gating_func", 1, 0}, // softmax
        {"attention.clamp_kqv", 0, 0},
        {"attention.max_alibi_bias", 0, 0},
        {"attn_logit_softcapping", 0, 0},
        {"final_logit_softcapping", 0, 0},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        const double value = gguf_number(get(translator, refused[i].key), refused[i].unset);
        if (value != refused[i].neutral && value != refused[i].unset)
            return FAIL(error, STATUS_UNSUPPORTED, "%s is not implemented; use a model without it",
                        refused[i].key);
    }
    return STATUS_OK;
}

static Status add_family_keys(const Translator *translator, const Family *family, Error *error) {
    for (Key key = 0; key < KEY_COUNT; key++) {
        const Mapping one[] = {{family->keys[key].gguf, family->keys[key].json, false}, {0}};
        TRY(add_mapped(translator, one, error));
    }
    // The converter drops norm_topk_prob, and llama.cpp takes it to be true. Ollama's keeps it.
    const bool normalizes = gguf_flag(get(translator, "expert_weights_norm"),
                                      gguf_flag(get(translator, "norm_top_k_prob"), true));
    json_add(translator->object, "norm_topk_prob", json_new_bool(normalizes));
    return STATUS_OK;
}

// block_count includes the MTP layers, which come last.
static Status add_sizes(const Translator *translator, Error *error) {
    int64_t vocabulary = (int64_t)gguf_tokenizer_key(&translator->model->keys, "tokens").count;
    int64_t blocks, mtp_layers;
    if (vocabulary == 0)
        TRY(get_count(translator, "vocab_size", -1, &vocabulary, error));
    TRY(get_count(translator, "block_count", -1, &blocks, error));
    TRY(get_count(translator, "nextn_predict_layers", 0, &mtp_layers, error));
    json_add(translator->object, "vocab_size", json_new_integer(vocabulary));
    json_add(translator->object, "num_hidden_layers", json_new_integer(blocks - mtp_layers));
    return STATUS_OK;
}

static Status add_heads(const Translator *translator, bool may_turn_part, Error *error) {
    int64_t width, heads, key_size, value_size, turning;
    TRY(get_count(translator, "embedding_length", -1, &width, error));
    TRY(get_count(translator, "attention.head_count", -1, &heads, error));
    TRY(get_count(translator, "attention.key_length", width / MAX(heads, 1), &key_size, error));
    TRY(get_count(translator, "attention.value_length", key_size, &value_size, error));
    TRY(get_count(translator, "rope.dimension_count", key_size, &turning, error));
    if (value_size != key_size || turning > key_size || (turning < key_size && !may_turn_part))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "heads with a key_length of %" PRId64 ", a value_length of %" PRId64
                    " and a rope.dimension_count of %" PRId64 " are not implemented" OTHER_FILE,
                    key_size, value_size, turning);
    json_add(translator->object, "head_dim", json_new_integer(key_size));
    // The reader multiplies and rounds down, so the share must not fall short.
    const double share = nextafter((double)turning / (double)MAX(key_size, 1), 1);
    json_add(translator->object, "partial_rotary_factor", json_new_double(share));
    return STATUS_OK;
}

static Status add_delta(const Translator *translator, Error *error) {
    int64_t width, heads;
    TRY(add_mapped(translator, delta_keys, error));
    TRY(get_count(translator, "ssm.inner_size", -1, &width, error));
    TRY(get_count(translator, "ssm.time_step_rank", -1, &heads, error));
    if (heads == 0 || width % heads != 0)
        return FAIL(error, STATUS_INVALID,
                    "ssm.inner_size is not a multiple of ssm.time_step_rank" OTHER_FILE);
    json_add(translator->object, "linear_value_head_dim", json_new_integer(width / heads));
    return STATUS_OK;
}

// Ollama gives a count for each layer, which is 0 for a delta layer.
static Status add_kv_heads(const Translator *translator, bool *shows_layers, Error *error) {
    static const Mapping one[] = {{KV_HEADS, "num_key_value_heads", true}, {0}};
    GgufValue counts = get(translator, KV_HEADS);
    *shows_layers = false;
    if (!counts.is_array)
        return add_mapped(translator, one, error);
    int64_t heads = 0;
    while (counts.count > 0) {
        const int64_t count = gguf_integer(gguf_take(&counts), -1);
        if (count < 0)
            return lacks(translator, KV_HEADS, error);
        if (count > 0 && heads > 0 && count != heads)
            return FAIL(error, STATUS_UNSUPPORTED,
                        "layers that differ in " KV_HEADS
                        " are not implemented; use another model");
        heads = MAX(heads, count);
        *shows_layers |= count == 0;
    }
    json_add(translator->object, "num_key_value_heads", json_new_integer(heads));
    return heads > 0 ? STATUS_OK : lacks(translator, KV_HEADS, error);
}

static Status add_layers(const Translator *translator, const Family *family, Error *error) {
    bool by_kv_heads;
    TRY(add_kv_heads(translator, &by_kv_heads, error));
    GgufValue layers = get(translator, by_kv_heads ? KV_HEADS : "attention.recurrent_layers");
    if (!layers.data || !(by_kv_heads || family->has_delta_layers))
        return STATUS_OK;
    Json *types = json_add(translator->object, "layer_types", json_new_array());
    for (int i = 0; i < 1024 && layers.count > 0; i++) { // more than any model may have
        const GgufValue item = gguf_take(&layers);
        const bool is_set = gguf_flag(item, gguf_integer(item, 0) != 0);
        json_add_string(types, NULL,
                        is_set != by_kv_heads ? STR("linear_attention") : STR("full_attention"));
    }
    return STATUS_OK;
}

// -1 if no added token has that spelling.
static int64_t added_token_id(const GgufKeys *keys, const char *spelling) {
    for (GgufToken token = gguf_before_tokens(keys); gguf_next_token(&token);)
        if (token.is_added && str_is(token.spelling, spelling))
            return token.id;
    return -1;
}

// llama.cpp adds a fourth section of 0 to M-RoPE's three, and Ollama does not.
static Status add_for_images(const Translator *translator, Error *error) {
    const GgufValue stated = get(translator, "image_token_id");
    const int64_t token = stated.data ? gguf_integer(stated, -1)
                                      : added_token_id(&translator->model->keys, "<|image_pad|>");
    if (token >= 0)
        json_add(translator->object, "image_token_id", json_new_integer(token));
    GgufValue sections = get(translator, "rope.dimension_sections");
    if (!sections.data)
        return STATUS_OK;
    int64_t pairs[4];
    for (size_t axis = 0; axis < COUNT_OF(pairs); axis++)
        pairs[axis] = gguf_integer(gguf_take(&sections), axis < 3 ? -1 : 0);
    if (MIN(pairs[0], MIN(pairs[1], pairs[2])) < 0 || pairs[3] != 0 || sections.count > 0)
        return lacks(translator, "rope.dimension_sections", error);
    Json *list = json_add(translator->object, "mrope_section", json_new_array());
    for (int axis = 0; axis < 3; axis++)
        json_add(list, NULL, json_new_integer(pairs[axis]));
    return STATUS_OK;
}

static Status add_rope_scaling(const Translator *translator, Error *error) {
    const double factor = gguf_number(get(translator, "rope.scaling.factor"), 0);
    Str type = gguf_string(get(translator, "rope.scaling.type"));
    if (type.size == 0 || str_is(type, "linear")) // llama.cpp's default
        type = factor == 0 || factor == 1 ? STR("default") : STR("linear");
    if (str_is(type, "none"))
        type = STR("default");
    if (gguf_has_tensor(translator->model, "rope_freqs.weight", false)) // all that shows this type
        type = STR("llama3");

    Translator rope = *translator;
    rope.object = json_add(translator->object, "rope_parameters", json_new_object());
    json_add_string(rope.object, "rope_type", type);
    return str_is(type, "yarn") ? add_mapped(&rope, yarn_keys, error) : STATUS_OK;
}

// The converter keeps only one of a model's end ids. llama.cpp knows the others by their spelling,
// and Ollama lists them.
static void add_end_ids(const Translator *translator) {
    static const char *const roles[] = {"eos_token_id", "eot_token_id", "eom_token_id"};
    const Str spellings[] = {STR("<|endoftext|>"), STR("<|im_end|>"), STR("<|end_of_text|>"),
                             STR("<|eot_id|>"), STR("<|eom_id|>")};
    const GgufKeys *keys = &translator->model->keys;
    Json *ids = json_add(translator->object, "eos_token_id", json_new_array());
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        json_add(ids, NULL, json_new_integer(gguf_integer(gguf_tokenizer_key(keys, roles[i]), -1)));
    for (GgufValue listed = gguf_tokenizer_key(keys, "eos_token_ids"); listed.count > 0;)
        json_add(ids, NULL, json_new_integer(gguf_integer(gguf_take(&listed), -1)));
    for (GgufToken token = gguf_before_tokens(keys); gguf_next_token(&token);)
        if (token.type == GGUF_TOKEN_CONTROL &&
            str_is_among(token.spelling, spellings, COUNT_OF(spellings)))
            json_add(ids, NULL, json_new_integer(token.id));
}

// The geometry is in text_config, as Qwen publishes it, so that the same --hf-overrides apply.
Status gguf_read_config(const GgufModel *model, Json *config, Error *error) {
    const Family *family;
    TRY(find_family(&model->keys, &family, error));
    const Translator translator = {model, family->gguf.architecture,
                                   json_add(config, "text_config", json_new_object())};
    TRY(refuse_dialects(&translator, family, error));
    TRY(refuse_variants(&translator, error));

    json_add_string(config, "model_type", str_from(family->model_type));
    json_add(config, "tie_word_embeddings",
             json_new_bool(!gguf_has_tensor(model, "output.weight", true)));
    TRY(add_sizes(&translator, error));
    TRY(add_mapped(&translator, common_keys, error));
    TRY(add_family_keys(&translator, family, error));
    TRY(add_heads(&translator, family->partial_rotary > 0, error));
    TRY(add_rope_scaling(&translator, error));
    TRY(add_layers(&translator, family, error));
    if (family->has_delta_layers)
        TRY(add_delta(&translator, error));
    if (family->has_vision)
        TRY(add_for_images(&translator, error));
    json_add(translator.object, "attention_bias",
             json_new_bool(gguf_has_tensor(model, "blk.0.attn_q.bias", false)));
    json_add(translator.object, "mlp_bias",
             json_new_bool(gguf_has_tensor(model, "blk.0.ffn_up.bias", false)));
    add_end_ids(&translator);
    return STATUS_OK;
}

Status gguf_read_generation_config(const GgufModel *model, Json *config, Error *error) {
    TRY(add_mapped(&(Translator){model, "general.sampling", config}, sampling_keys, error));
    return json_first(config) ? STATUS_OK
                              : FAIL(error, STATUS_NOT_FOUND, "it has no general.sampling keys");
}
