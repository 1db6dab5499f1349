#include "engine/load/config/generation_config.h"

#include <math.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "engine/load/config/fields.h"
#include "engine/load/config/gguf_config.h"

#define GENERATION_NAME "generation_config.json"

// With any value but an empty one or `neutral`, these change a reply of transformers' or, for the
// last two, of llama.cpp's.
static const struct {
    const char *key;
    double neutral;
} unsupported_keys[] = {
    {"num_beams", 1},
    {"penalty_alpha", 0},
    {"dola_layers", NAN},
    {"guidance_scale", 1},
    {"typical_p", 1},
    {"top_h", NAN},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"no_repeat_ngram_size", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"exponential_decay_length_penalty", NAN},
    {"sequence_bias", NAN},
    {"begin_suppress_tokens", NAN},
    {"forced_bos_token_id", NAN},
    {"forced_eos_token_id", NAN},
    {"force_words_ids", NAN},
    {"constraints", NAN},
    {"token_healing", NAN},
    {"watermarking_config", NAN},
    {"xtc_probability", 0},
    {"mirostat", 0},
};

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
    JSON_FOR_EACH_OR_ONE (item, ids) {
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
    generation->suppressed.count = generation->bad_words.count = 0;
    generation->stop_string_count = 0;
    generation->is_greedy = false;
    generation->unsupported = 0;
}

static bool is_neutral(const Json *value, double neutral) {
    double number;
    return json_to_double(value, &number)
               ? number == neutral
               : json_count(value) == 0 && json_string(value).size == 0 && !json_is_true(value);
}

static void note_unsupported(const Json *root, GenerationConfig *generation) {
    for (size_t i = 0; i < COUNT_OF(unsupported_keys); i++) {
        const Json *value = json_member(root, unsupported_keys[i].key);
        if (value && is_neutral(value, unsupported_keys[i].neutral))
            generation->unsupported &= ~(1U << i);
        else if (value)
            generation->unsupported |= 1U << i;
    }
}

static bool add_id(Phrases *phrases, const Json *item) {
    int64_t id;
    if (!json_to_int64(item, &id) || id < 0 || id >= MAX_VOCABULARY ||
        phrases->count + 2 > MAX_BANNED_TOKENS)
        return false;
    phrases->ids[phrases->count++] = (Token)id;
    return true;
}

// An item is an id, or a list of them.
static void read_phrases(Fields *fields, const char *key, Phrases *phrases) {
    const Json *list = json_member(fields->objects[0], key);
    if (!list)
        return;
    phrases->count = 0;
    bool fits = json_type(list) == JSON_ARRAY || json_type(list) == JSON_NULL;
    for (const Json *item = json_first(list); item && fits; item = json_next(item)) {
        fits = json_first(item) || add_id(phrases, item);
        JSON_FOR_EACH (id, item)
            fits = fits && add_id(phrases, id);
        if (fits)
            phrases->ids[phrases->count++] = -1;
    }
    if (!fits)
        fields_fail(fields, STATUS_INVALID, "%s cannot be used; it must list up to %d token ids",
                    key, MAX_BANNED_TOKENS / 2);
}

// A string, or a list of them.
static void read_stop_strings(Fields *fields, GenerationConfig *generation) {
    const Json *value = json_member(fields->objects[0], "stop_strings");
    if (value)
        generation->stop_string_count = 0;
    const Json *given = field(fields, "stop_strings");
    JSON_FOR_EACH_OR_ONE (item, given) {
        const Str text = json_string(item);
        if (*text.data && text.size < MAX_STOP_STRING_BYTES &&
            generation->stop_string_count < MAX_STOP_STRINGS)
            memcpy(generation->stop_strings[generation->stop_string_count++], text.data,
                   text.size + 1);
        else
            fields_fail(fields, STATUS_INVALID,
                        "stop_strings cannot be used; it must list up to %d strings, of 1 to %d "
                        "bytes",
                        MAX_STOP_STRINGS, MAX_STOP_STRING_BYTES - 1);
    }
}

// A null takes back what an earlier source has set.
static float read_number(Fields *fields, const char *key, float old, float neutral, double least,
                         double most) {
    return json_member(fields->objects[0], key)
               ? (float)field_number(fields, key, neutral, least, most)
               : old;
}

static void read_sampling(Fields *fields, Sampling *sampling) {
    const Sampling old = *sampling;
    *sampling = (Sampling){
        .temperature = read_number(fields, "temperature", old.temperature, 1, 0, 100),
        .top_k =
            (int)fmaxf(0, read_number(fields, "top_k", (float)old.top_k, 0, -1, MAX_VOCABULARY)),
        .top_p = read_number(fields, "top_p", old.top_p, 1, 1e-6, 1),
        .min_p = read_number(fields, "min_p", old.min_p, 0, 0, 1),
        .presence_penalty = read_number(fields, "presence_penalty", old.presence_penalty, 0, -2, 2),
        .frequency_penalty =
            read_number(fields, "frequency_penalty", old.frequency_penalty, 0, -2, 2),
        .repetition_penalty =
            read_number(fields, "repetition_penalty", old.repetition_penalty, 1, 1e-3, 1e3),
    };
}

// Changes what `root` names.
static Status overlay(const Json *root, GenerationConfig *generation, Error *error) {
    Fields fields = {.objects = {root}, .error = error};
    read_sampling(&fields, &generation->sampling);
    if (json_member(root, "do_sample") || json_member(root, "temperature"))
        generation->is_greedy = !field_flag(&fields, "do_sample", true);
    if (json_member(root, "max_new_tokens"))
        generation->max_new_tokens = field_count(&fields, "max_new_tokens", INT32_MAX, INT32_MAX);
    read_phrases(&fields, "suppress_tokens", &generation->suppressed);
    read_phrases(&fields, "bad_words_ids", &generation->bad_words);
    read_stop_strings(&fields, generation);
    note_unsupported(root, generation);
    TRY(fields.status);
    return add_eos_ids(root, generation, error);
}

static Status read_file(const char *model, Json **root, Error *error) {
    return model_is_gguf(model) ? gguf_read_json(model, gguf_read_generation_config, root, error)
                                : model_read_json(model, GENERATION_NAME, root, error);
}

static Status read_config(const Json *config, bool stands_in, GenerationConfig *generation,
                          Error *error) {
    TRY(stands_in ? overlay(config, generation, error) : add_eos_ids(config, generation, error));
    return add_eos_ids(json_get(config, "text_config"), generation, error);
}

Status generation_read(const char *model, const Json *config, const Family *family,
                       GenerationConfig *generation, Error *error) {
    generation->eos_count = 0;
    make_neutral(generation);
    AUTO(json_free) Json *root = NULL;
    const Status status = read_file(model, &root, error);
    const bool is_missing = status == STATUS_NOT_FOUND;
    if (!is_missing)
        TRY(status);
    TRY(model_file_explain(model, GENERATION_NAME, overlay(root, generation, error), error));
    TRY(model_file_explain(model, "config.json", read_config(config, is_missing, generation, error),
                           error));
    if (is_missing && family->top_k > 0 && !json_get(config, "top_k") &&
        !json_get(config, "top_p")) {
        generation->sampling.top_k = family->top_k;
        generation->sampling.top_p = family->top_p;
    }
    return STATUS_OK;
}

static bool is_known(const char *key) {
    for (size_t i = 0; i < COUNT_OF(unsupported_keys); i++)
        if (strcmp(key, unsupported_keys[i].key) == 0)
            return true;
    return IS_AMONG(key, "temperature", "top_k", "top_p", "min_p", "presence_penalty",
                    "frequency_penalty", "repetition_penalty", "do_sample", "max_new_tokens",
                    "eos_token_id", "suppress_tokens", "bad_words_ids", "stop_strings",
                    // These change nothing, and come along when a whole file is pasted.
                    "bos_token_id", "pad_token_id", "use_cache", "transformers_version",
                    "_from_model_config");
}

// Files hold all kinds of keys, but a user who types one expects it to act.
static Status refuse_unknown_keys(const Json *root, Error *error) {
    JSON_FOR_EACH (member, root)
        if (!is_known(json_key(member).data))
            return FAIL(error, STATUS_UNSUPPORTED,
                        "the key %.60s is not implemented; check its spelling (the limit on a "
                        "reply is max_new_tokens), or send it with each request",
                        json_key(member).data);
    return STATUS_OK;
}

static Status overlay_folder(const char *folder, GenerationConfig *generation, Error *error) {
    AUTO(json_free) Json *root = NULL;
    TRY(read_file(folder, &root, error));
    if (json_type(root) != JSON_OBJECT)
        return FAIL(error, STATUS_INVALID,
                    "it is not an object; write it like '{\"temperature\": 0.6}'");
    return overlay(root, generation, error);
}

static Status overlay_typed(const Json *object, GenerationConfig *generation, Error *error) {
    TRY(refuse_unknown_keys(object, error));
    return overlay(object, generation, error);
}

Status generation_customize(GenerationConfig *generation, const char *source, const Json *overrides,
                            Error *error) {
    if (source && strcmp(source, "auto") != 0) {
        make_neutral(generation);
        if (strcmp(source, "vllm") != 0)
            TRY(error_within("--generation-config", overlay_folder(source, generation, error),
                             error));
    }
    if (overrides)
        TRY(error_within("--override-generation-config",
                         overlay_typed(overrides, generation, error), error));
    if (generation->is_greedy)
        generation->sampling.temperature = 0;
    if (!generation->unsupported)
        return STATUS_OK;
    const char *key = unsupported_keys[__builtin_ctz(generation->unsupported)].key;
    return FAIL(error, STATUS_UNSUPPORTED,
                "the generation config sets %s, which is not implemented; to serve without it, "
                "give --override-generation-config '{\"%s\": null}'",
                key, key);
}
