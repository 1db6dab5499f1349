// config.json and generation_config.json. Each member is written with a comma after it, so the one
// that closes an object is written by hand.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/json.h"
#include "engine/base/sizes.h"
#include "engine/files/gguf_choose.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/gguf_translate.h"
#include "engine/load/family.h"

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
    Buffer *out;
} Writer;

static GgufValue get(const Writer *writer, const char *key) {
    char name[96];
    snprintf(name, sizeof name, "%s.%s", writer->prefix, key);
    return gguf_get(&writer->model->keys, name);
}

static Status lacks(const Writer *writer, const char *key, Error *error) {
    return FAIL(error, STATUS_INVALID, "the key %s.%s is missing or malformed" OTHER_FILE,
                writer->prefix, key);
}

// `fallback` is for a missing key, or negative if there must be one.
static Status get_count(const Writer *writer, const char *key, int64_t fallback, int64_t *count,
                        Error *error) {
    const GgufValue value = get(writer, key);
    *count = value.data ? gguf_integer(value, -1) : fallback;
    return *count >= 0 ? STATUS_OK : lacks(writer, key, error);
}

static void write_count(const Writer *writer, const char *member, int64_t count) {
    buffer_printf(writer->out, "\"%s\":%" PRId64 ",", member, count);
}

static Status write_mapped(const Writer *writer, const Mapping *mappings, Error *error) {
    for (const Mapping *mapping = mappings; mapping->key; mapping++) {
        const GgufValue value = get(writer, mapping->key);
        if (!value.data && mapping->is_optional)
            continue;
        if (!value.data || value.is_array)
            return lacks(writer, mapping->key, error);
        buffer_printf(writer->out, "\"%s\":", mapping->member);
        gguf_write_json(writer->out, value);
        buffer_append_byte(writer->out, ',');
    }
    return STATUS_OK;
}

void gguf_model_close(GgufModel *model) {
    gguf_keys_free(&model->keys);
    tensor_file_close(&model->file);
}

const StoredTensor *gguf_find_tensor(const TensorFile *file, const char *name) {
    for (size_t i = 0; i < file->count; i++)
        if (strcmp(file->tensors[i].name, name) == 0)
            return &file->tensors[i];
    return NULL;
}

// Later parts may not have been downloaded yet. Then the answer is `guess`.
static bool has_tensor(const GgufModel *model, const char *tensor, bool guess) {
    const int part_count = gguf_name_parse(model->file.path).count;
    bool found = gguf_find_tensor(&model->file, tensor), known = true;
    for (int number = 1; number < part_count && known && !found; number++) {
        GgufModel part;
        known = gguf_part_open(&part.file, model->file.path, number, &part.keys, &(Error){{0}}) ==
                STATUS_OK;
        found = known && gguf_find_tensor(&part.file, tensor);
        gguf_model_close(&part);
    }
    return known ? found : guess;
}

static Status find_family(const GgufKeys *keys, const Family **family, Error *error) {
    const Str name = gguf_string(gguf_get(keys, "general.architecture"));
    if (name.size == 0)
        return FAIL(error, STATUS_INVALID, "it names no architecture" OTHER_FILE);
    if (str_is(name, "clip"))
        return FAIL(error, STATUS_UNSUPPORTED, "it " GGUF_IS_PROJECTOR);
    return family_find_gguf(name, family, error);
}

// Such a file has all of its model's keys.
static bool is_only_mtp_head(const Writer *writer) {
    const int64_t layers = gguf_integer(get(writer, "nextn_predict_layers"), 0);
    const int64_t blocks = gguf_integer(get(writer, "block_count"), 0);
    if (layers <= 0 || blocks <= layers)
        return false;
    char head[64];
    snprintf(head, sizeof head, "blk.%" PRId64 ".nextn.eh_proj.weight", blocks - layers);
    return gguf_find_tensor(&writer->model->file, head) &&
           !has_tensor(writer->model, "blk.0.attn_norm.weight", true);
}

static Status refuse_dialects(const Writer *writer, const Family *family, Error *error) {
    const Str type = gguf_string(gguf_get(&writer->model->keys, "general.type"));
    if (type.size > 0 && !str_is(type, "model"))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "its general.type is %.*s; give the file of a whole model",
                    (int)MIN(type.size, 40), type.data);
    if (is_only_mtp_head(writer))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "it is only an MTP head; give the language model's file, with this one beside "
                    "it");
    // Ollama's key. Its converter orders the heads as llama.cpp's does.
    const bool tiles = family->gguf.tiles_value_heads;
    if (family->has_delta_layers && gguf_flag(get(writer, "ssm.v_head_reordered"), tiles) != tiles)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "ssm.v_head_reordered = %s is not implemented for %s" OTHER_FILE,
                    tiles ? "false" : "true", writer->prefix);
    if (!family_has(family, KEY_EXPERTS) && gguf_integer(get(writer, "expert_count"), 0) > 0)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "%s with experts is not implemented; use a model without them", writer->prefix);
    if (!family_has(family, KEY_DENSE_WIDTH) &&
        gguf_integer(get(writer, "expert_shared_feed_forward_length"), 0) > 0)
        return FAIL(error, STATUS_UNSUPPORTED,
                    "%s with a shared expert is not implemented; use a model without one",
                    writer->prefix);
    return STATUS_OK;
}

// Settings that would change the result if they were passed over.
static Status refuse_variants(const Writer *writer, Error *error) {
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
        const double value = gguf_number(get(writer, refused[i].key), refused[i].unset);
        if (value != refused[i].neutral && value != refused[i].unset)
            return FAIL(error, STATUS_UNSUPPORTED, "%s is not implemented; use a model without it",
                        refused[i].key);
    }
    return STATUS_OK;
}

static Status write_family_keys(const Writer *writer, const Family *family, Error *error) {
    for (Key key = 0; key < KEY_COUNT; key++) {
        const Mapping one[] = {{family->keys[key].gguf, family->keys[key].json, false}, {0}};
        TRY(write_mapped(writer, one, error));
    }
    // The converter drops norm_topk_prob, and llama.cpp takes it to be true. Ollama's keeps it.
    const bool normalizes = gguf_flag(get(writer, "expert_weights_norm"),
                                      gguf_flag(get(writer, "norm_top_k_prob"), true));
    buffer_printf(writer->out, "\"norm_topk_prob\":%s,", normalizes ? "true" : "false");
    return STATUS_OK;
}

// block_count includes the MTP layers, which come last.
static Status write_sizes(const Writer *writer, Error *error) {
    int64_t vocabulary = (int64_t)gguf_get(&writer->model->keys, "tokenizer.ggml.tokens").count;
    int64_t blocks, mtp_layers;
    if (vocabulary == 0)
        TRY(get_count(writer, "vocab_size", -1, &vocabulary, error));
    TRY(get_count(writer, "block_count", -1, &blocks, error));
    TRY(get_count(writer, "nextn_predict_layers", 0, &mtp_layers, error));
    write_count(writer, "vocab_size", vocabulary);
    write_count(writer, "num_hidden_layers", blocks - mtp_layers);
    return STATUS_OK;
}

static Status write_heads(const Writer *writer, bool may_turn_part, Error *error) {
    int64_t width, heads, key_size, value_size, turning;
    TRY(get_count(writer, "embedding_length", -1, &width, error));
    TRY(get_count(writer, "attention.head_count", -1, &heads, error));
    TRY(get_count(writer, "attention.key_length", width / MAX(heads, 1), &key_size, error));
    TRY(get_count(writer, "attention.value_length", key_size, &value_size, error));
    TRY(get_count(writer, "rope.dimension_count", key_size, &turning, error));
    if (value_size != key_size || turning > key_size || (turning < key_size && !may_turn_part))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "heads with a key_length of %" PRId64 ", a value_length of %" PRId64
                    " and a rope.dimension_count of %" PRId64 " are not implemented" OTHER_FILE,
                    key_size, value_size, turning);
    write_count(writer, "head_dim", key_size);
    // The reader multiplies and rounds down, so the share must not fall short.
    const double share = nextafter((double)turning / (double)MAX(key_size, 1), 1);
    buffer_printf(writer->out, "\"partial_rotary_factor\":%.17g,", share);
    return STATUS_OK;
}

static Status write_delta(const Writer *writer, Error *error) {
    int64_t width, heads;
    TRY(write_mapped(writer, delta_keys, error));
    TRY(get_count(writer, "ssm.inner_size", -1, &width, error));
    TRY(get_count(writer, "ssm.time_step_rank", -1, &heads, error));
    if (heads == 0 || width % heads != 0)
        return FAIL(error, STATUS_INVALID,
                    "ssm.inner_size is not a multiple of ssm.time_step_rank" OTHER_FILE);
    write_count(writer, "linear_value_head_dim", width / heads);
    return STATUS_OK;
}

// Ollama gives a count for each layer, which is 0 for a delta layer.
static Status write_kv_heads(const Writer *writer, bool *shows_layers, Error *error) {
    static const Mapping one[] = {{KV_HEADS, "num_key_value_heads", true}, {0}};
    GgufValue counts = get(writer, KV_HEADS);
    *shows_layers = false;
    if (!counts.is_array)
        return write_mapped(writer, one, error);
    int64_t heads = 0;
    while (counts.count > 0) {
        const int64_t count = gguf_integer(gguf_take(&counts), -1);
        if (count < 0)
            return lacks(writer, KV_HEADS, error);
        if (count > 0 && heads > 0 && count != heads)
            return FAIL(error, STATUS_UNSUPPORTED,
                        "layers that differ in " KV_HEADS
                        " are not implemented; use another model");
        heads = MAX(heads, count);
        *shows_layers |= count == 0;
    }
    write_count(writer, "num_key_value_heads", heads);
    return heads > 0 ? STATUS_OK : lacks(writer, KV_HEADS, error);
}

static Status write_layers(const Writer *writer, const Family *family, Error *error) {
    bool by_kv_heads;
    TRY(write_kv_heads(writer, &by_kv_heads, error));
    GgufValue layers = get(writer, by_kv_heads ? KV_HEADS : "attention.recurrent_layers");
    if (!layers.data || !(by_kv_heads || family->has_delta_layers))
        return STATUS_OK;
    buffer_append(writer->out, STR("\"layer_types\":["));
    for (int i = 0; i < 1024 && layers.count > 0; i++) { // more than any model may have
        const GgufValue item = gguf_take(&layers);
        const bool is_set = gguf_flag(item, gguf_integer(item, 0) != 0);
        buffer_printf(writer->out, "%s\"%s_attention\"", i > 0 ? "," : "",
                      is_set != by_kv_heads ? "linear" : "full");
    }
    buffer_append(writer->out, STR("],"));
    return STATUS_OK;
}

// llama.cpp adds a fourth section of 0 to M-RoPE's three, and Ollama does not.
static Status write_for_images(const Writer *writer, Error *error) {
    const GgufValue stated = get(writer, "image_token_id");
    const int64_t token = stated.data ? gguf_integer(stated, -1)
                                      : gguf_added_token_id(&writer->model->keys, "<|image_pad|>");
    if (token >= 0)
        write_count(writer, "image_token_id", token);
    GgufValue sections = get(writer, "rope.dimension_sections");
    if (!sections.data)
        return STATUS_OK;
    int64_t pairs[4];
    for (size_t axis = 0; axis < COUNT_OF(pairs); axis++)
        pairs[axis] = gguf_integer(gguf_take(&sections), axis < 3 ? -1 : 0);
    if (MIN(pairs[0], MIN(pairs[1], pairs[2])) < 0 || pairs[3] != 0 || sections.count > 0)
        return lacks(writer, "rope.dimension_sections", error);
    buffer_printf(writer->out, "\"mrope_section\":[%" PRId64 ",%" PRId64 ",%" PRId64 "],", pairs[0],
                  pairs[1], pairs[2]);
    return STATUS_OK;
}

static Status write_rope_scaling(const Writer *writer, Error *error) {
    const double factor = gguf_number(get(writer, "rope.scaling.factor"), 0);
    Str type = gguf_string(get(writer, "rope.scaling.type"));
    if (type.size == 0 || str_is(type, "linear")) // llama.cpp's default
        type = factor == 0 || factor == 1 ? STR("default") : STR("linear");
    if (str_is(type, "none"))
        type = STR("default");
    if (has_tensor(writer->model, "rope_freqs.weight", false)) // all that shows this type
        type = STR("llama3");

    buffer_append(writer->out, STR("\"rope_parameters\":{"));
    if (str_is(type, "yarn"))
        TRY(write_mapped(writer, yarn_keys, error));
    buffer_append(writer->out, STR("\"rope_type\":"));
    json_write_string(writer->out, type);
    buffer_append(writer->out, STR("},"));
    return STATUS_OK;
}

// The geometry is in text_config, as Qwen publishes it, so that the same --hf-overrides apply.
Status gguf_translate_config(const GgufModel *model, Buffer *out, Error *error) {
    const Family *family;
    TRY(find_family(&model->keys, &family, error));
    const Writer writer = {model, family->gguf.architecture, out};
    TRY(refuse_dialects(&writer, family, error));
    TRY(refuse_variants(&writer, error));

    buffer_printf(out, "{\"model_type\":\"%s\",\"tie_word_embeddings\":%s,\"text_config\":{",
                  family->model_type, has_tensor(model, "output.weight", true) ? "false" : "true");
    TRY(write_sizes(&writer, error));
    TRY(write_mapped(&writer, common_keys, error));
    TRY(write_family_keys(&writer, family, error));
    TRY(write_heads(&writer, family->partial_rotary > 0, error));
    TRY(write_rope_scaling(&writer, error));
    TRY(write_layers(&writer, family, error));
    if (family->has_delta_layers)
        TRY(write_delta(&writer, error));
    if (family->has_vision)
        TRY(write_for_images(&writer, error));
    if (has_tensor(model, "blk.0.attn_q.bias", false))
        buffer_append(out, STR("\"attention_bias\":true,"));
    if (has_tensor(model, "blk.0.ffn_up.bias", false))
        buffer_append(out, STR("\"mlp_bias\":true,"));
    buffer_append(out, STR("\"eos_token_id\":"));
    gguf_write_end_ids(&model->keys, out);
    buffer_append(out, STR("}}"));
    return STATUS_OK;
}

Status gguf_translate_generation_config(const GgufModel *model, Buffer *out, Error *error) {
    const Writer writer = {model, "general.sampling", out};
    buffer_append_byte(out, '{');
    const size_t empty_size = out->size;
    TRY(write_mapped(&writer, sampling_keys, error));
    if (out->size == empty_size)
        return FAIL(error, STATUS_NOT_FOUND, "it has no general.sampling keys");
    buffer_append(out, STR("\"do_sample\":true}"));
    return STATUS_OK;
}
