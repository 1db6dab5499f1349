#include "engine/load/config.h"

#include "engine/load/family.h"
#include "engine/load/model_files.h"
#include "engine/load/rope.h"

#define GENERATION_NAME "generation_config.json"

// Far above any real model, and low enough that no size overflows.
enum {
    MAX_HEADS = 256,
    MAX_HIDDEN_SIZE = 1 << 15,
    MAX_FFN_WIDTH = 1 << 17,
    MAX_VOCABULARY = 1 << 22,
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
    const char *name = field_text(fields, key, "silu");
    return strcmp(name, "silu") == 0 || strcmp(name, "swish") == 0;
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
    refuse(fields, !field_flag(fields, "is_causal", true), "is_causal = false");
    refuse(fields, !names_silu(fields, "hidden_act"), "a hidden_act other than silu");
    refuse(fields, !names_silu(fields, "output_gate_type"), "an output_gate_type other than swish");
}

// layer_types may be longer than the model, so that num_hidden_layers alone can shorten it.
static void read_layer_kinds(Fields *fields, ModelConfig *config) {
    const bool hybrid = config->family->has_delta_layers;
    const Json *types = hybrid ? field(fields, "layer_types") : NULL, *type = json_first(types);
    const int interval = hybrid ? field_count(fields, "full_attention_interval", 4, MAX_LAYERS) : 1;
    for (int i = 0; i < config->layer_count; i++, type = json_next(type)) {
        LayerKind kind = (i + 1) % interval == 0 ? LAYER_ATTENTION : LAYER_DELTA;
        if (str_is(json_string(type), "full_attention"))
            kind = LAYER_ATTENTION;
        else if (str_is(json_string(type), "linear_attention"))
            kind = LAYER_DELTA;
        else if (types)
            fields_fail(fields, STATUS_INVALID,
                        "layer_types has no valid entry for layer %d; each of the "
                        "num_hidden_layers needs linear_attention or full_attention",
                        i);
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
    rope_read(fields, config);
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

static Status read_geometry(const Json *root, ModelConfig *config, Error *error) {
    const Family *family;
    TRY(family_find(json_string(json_first(json_get(root, "architectures"))),
                    json_string(json_get(root, "model_type")), &family, error));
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
    if (config->layers_of_kind[LAYER_DELTA] > 0)
        read_delta(&fields, &config->delta);
    read_ffn(&fields, family, &config->ffn);

    // The head belongs to the outer model, so here the top level comes first.
    fields.objects[0] = root;
    fields.objects[1] = nested;
    config->tied_head = field_flag(&fields, "tie_word_embeddings", false);
    return fields.status;
}

void generation_add_eos(GenerationConfig *generation, Token id) {
    for (int i = 0; i < generation->eos_count; i++)
        if (generation->eos[i] == id)
            return;
    if (id >= 0 && generation->eos_count < MAX_EOS_TOKENS)
        generation->eos[generation->eos_count++] = id;
}

// eos_token_id is an id or a list of them. One that the model cannot produce does no harm.
static Status add_eos_ids(const Json *object, GenerationConfig *generation, Error *error) {
    const Json *ids = json_get(object, "eos_token_id");
    const bool is_list = json_type(ids) == JSON_ARRAY;
    for (const Json *item = is_list ? json_first(ids) : ids; item;
         item = is_list ? json_next(item) : NULL) {
        int64_t id = -1;
        if (!json_to_int64(item, &id) && json_type(item) != JSON_NULL)
            return FAIL(error, STATUS_INVALID,
                        "eos_token_id holds something other than a token id; write it like 2, or "
                        "[2, 7]");
        if (id >= 0 && id < MAX_VOCABULARY)
            generation_add_eos(generation, (Token)id);
    }
    return STATUS_OK;
}

static void make_neutral(GenerationConfig *generation) {
    generation->sampling = (Sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1};
    generation->max_new_tokens = INT32_MAX;
}

// Changes what `root` names. As in vLLM, do_sample is not read.
static Status read_sampling(const Json *root, GenerationConfig *generation, Error *error) {
    Fields fields = {.objects = {root}, .error = error};
    const Sampling old = generation->sampling;
    generation->sampling = (Sampling){
        .temperature = (float)field_number(&fields, "temperature", old.temperature, 0, 100),
        .top_k = (int)fmax(0, field_number(&fields, "top_k", old.top_k, -1, MAX_VOCABULARY)),
        .top_p = (float)field_number(&fields, "top_p", old.top_p, 1e-6, 1),
        .min_p = (float)field_number(&fields, "min_p", old.min_p, 0, 1),
        .presence_penalty =
            (float)field_number(&fields, "presence_penalty", old.presence_penalty, -2, 2),
        .frequency_penalty =
            (float)field_number(&fields, "frequency_penalty", old.frequency_penalty, -2, 2),
        .repetition_penalty =
            (float)field_number(&fields, "repetition_penalty", old.repetition_penalty, 1e-3, 1e3),
    };
    generation->max_new_tokens =
        field_count(&fields, "max_new_tokens", generation->max_new_tokens, INT32_MAX);
    return fields.status;
}

static Status read_generation(const char *model, const Family *family, GenerationConfig *generation,
                              Error *error) {
    char *path = model_file_path(model, GENERATION_NAME);
    make_neutral(generation);
    Json *root = NULL;
    Status status = model_read_optional_json(model, GENERATION_NAME, &root, error);
    if (status == STATUS_OK) {
        status = add_eos_ids(root, generation, error);
        if (status == STATUS_OK)
            status = read_sampling(root, generation, error);
        if (status != STATUS_OK)
            error_prefix(error, "%s", path);
    }
    if (!root && family->top_k > 0) {
        generation->sampling.top_k = family->top_k;
        generation->sampling.top_p = family->top_p;
    }
    json_free(&root);
    free(path);
    return status;
}

// `status` is that of parsing `root`, which this frees.
static Status overlay(GenerationConfig *generation, const char *flag, Status status, Json *root,
                      Error *error) {
    if (status == STATUS_OK && json_type(root) != JSON_OBJECT)
        status = FAIL(error, STATUS_INVALID,
                      "it is not an object; write it like '{\"temperature\": 0.6}'");
    if (status == STATUS_OK)
        status = read_sampling(root, generation, error);
    if (status != STATUS_OK)
        error_prefix(error, "%s", flag);
    json_free(&root);
    return status;
}

Status generation_customize(GenerationConfig *generation, const char *source, const char *overrides,
                            Error *error) {
    if (source && strcmp(source, "auto") != 0) {
        make_neutral(generation);
        if (strcmp(source, "vllm") != 0) {
            Json *file;
            const Status status = model_read_json(source, GENERATION_NAME, &file, error);
            TRY(overlay(generation, "--generation-config", status, file, error));
        }
    }
    Json *patch = NULL;
    const Status status = json_parse(str_from(overrides ? overrides : "{}"), &patch, error);
    return overlay(generation, "--override-generation-config", status, patch, error);
}

static Status apply_overrides(Json *root, const char *overrides, Error *error) {
    Json *patch = NULL;
    Status status = json_parse(str_from(overrides), &patch, error);
    if (status != STATUS_OK)
        error_set(error, "%s; put single quotes around the JSON", error->message);
    if (status == STATUS_OK && json_type(patch) != JSON_OBJECT)
        status = FAIL(error, STATUS_INVALID,
                      "it is not an object; write it like '{\"num_hidden_layers\": 8}'");
    Json *nested = (Json *)json_get(root, "text_config");
    if (status == STATUS_OK && json_type(nested) == JSON_OBJECT)
        status = json_merge(nested, patch, error);
    if (status == STATUS_OK)
        status = json_merge(root, patch, error);
    if (status != STATUS_OK)
        error_prefix(error, "--hf-overrides");
    json_free(&patch);
    return status;
}

static Status read_root(const Json *root, ModelConfig *config, GenerationConfig *generation,
                        Error *error) {
    TRY(read_geometry(root, config, error));
    TRY(add_eos_ids(root, generation, error));
    return add_eos_ids(json_get(root, "text_config"), generation, error);
}

Status config_read_json(const char *model, const char *overrides, Json **root, Error *error) {
    TRY(model_read_json(model, "config.json", root, error));
    const bool applies = overrides && json_type(*root) == JSON_OBJECT;
    return applies ? apply_overrides(*root, overrides, error) : STATUS_OK;
}

Status config_read(const char *model, const char *overrides, ModelConfig *config,
                   GenerationConfig *generation, Error *error) {
    *generation = (GenerationConfig){0};
    char *path = model_file_path(model, "config.json");
    Json *root = NULL;
    Status status = config_read_json(model, overrides, &root, error);
    GenerationConfig ends = {0}; // config.json's, which come after generation_config.json's
    if (status == STATUS_OK) {
        status = read_root(root, config, &ends, error);
        if (status != STATUS_OK)
            error_prefix(error, "%s%s", path, overrides ? " with --hf-overrides" : "");
    }
    if (status == STATUS_OK)
        status = read_generation(model, config->family, generation, error);
    for (int i = 0; i < ends.eos_count; i++)
        generation_add_eos(generation, ends.eos[i]);
    json_free(&root);
    free(path);
    return status;
}
