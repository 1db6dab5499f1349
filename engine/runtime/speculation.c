#include "engine/runtime/speculation.h"

#include <string.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/load/config/fields.h"
#include "engine/types/stats.h"

enum {
    DEFAULT_DEPTH = 3,
    DEFAULT_VOCABULARY = 1 << 16,
    SHORTEST_MATCH = 3,
    LONGEST_MATCH = 8,
};

static bool names_ngram(const char *name) {
    return IS_AMONG(name, "ngram", "[ngram]", "ngram_gpu");
}

// vLLM has a name for each family's MTP.
static bool names_mtp(const char *name) {
    return strcmp(name, "mtp") == 0 ||
           (str_ends_with(str_from(name), STR("_mtp")) && !strchr(name, '/'));
}

// vLLM takes a method as a model too, and the served model for its own MTP head.
static DraftMethod read_method(Fields *fields, const char *served) {
    const char *model = field_text(fields, "model", served);
    const char *name = field_text(fields, "method", names_ngram(model) ? model : "mtp");
    if (names_ngram(name))
        return DRAFT_NGRAM;
    if (!names_mtp(name))
        fields_fail(fields, STATUS_UNSUPPORTED,
                    "the method \"%.60s\" is not implemented; use mtp or ngram", name);
    if (strcmp(model, served) != 0 && !names_mtp(model))
        fields_fail(fields, STATUS_UNSUPPORTED,
                    "drafting with another model (%.200s) is not implemented; leave `model` out, "
                    "and use the method mtp or ngram",
                    model);
    return DRAFT_MTP;
}

static bool is_read(const char *key) {
    return IS_AMONG(key, "method", "model", "num_speculative_tokens", "prompt_lookup_min",
                    "prompt_lookup_max", "adaptive", "draft_head", "draft_vocabulary");
}

// vLLM's settings for how drafts are made. Whatever the drafts, replies have the same distribution.
static bool affects_only_speed(const Json *member) {
    const char *key = json_key(member).data;
    if (strcmp(key, "rejection_sample_method") == 0)
        return !str_is(json_string(member), "synthetic");
    return IS_AMONG(key, "enforce_eager", "draft_tensor_parallel_size", "quantization",
                    "moe_backend", "attention_backend", "max_model_len", "draft_load_config",
                    "disable_padded_drafter_batch", "disable_by_batch_size",
                    "use_local_argmax_reduction", "draft_sample_method");
}

static void check_other_keys(Fields *fields) {
    JSON_FOR_EACH (member, fields->objects[0]) {
        const char *key = json_key(member).data;
        if (is_read(key) || json_type(member) == JSON_NULL || fields->status != STATUS_OK)
            continue;
        if (affects_only_speed(member))
            log_warning("--speculative-config: %s is ignored, which changes no reply", key);
        else
            fields_fail(fields, STATUS_UNSUPPORTED,
                        "%.60s is not implemented; check its spelling, or leave it out", key);
    }
}

static void read_fields(Fields *fields, const char *served, Speculation *speculation) {
    speculation->method = read_method(fields, served);
    speculation->is_fixed = !field_flag(fields, "adaptive", true);
    const int depth = field_count(fields, "num_speculative_tokens", DEFAULT_DEPTH, INT32_MAX);
    speculation->depth = MIN(depth, MAX_DRAFTS);
    if (depth > MAX_DRAFTS && fields->status == STATUS_OK)
        log_warning("--speculative-config: num_speculative_tokens is lowered to %d", MAX_DRAFTS);

    const int shortest = field_count(fields, "prompt_lookup_min", 1, 1 << 10);
    speculation->longest_match =
        field_count(fields, "prompt_lookup_max", MAX(shortest, LONGEST_MATCH), 1 << 10);
    speculation->shortest_match =
        field_count(fields, "prompt_lookup_min", MIN(SHORTEST_MATCH, speculation->longest_match),
                    speculation->longest_match);

    const char *head = field_text(fields, "draft_head", "small");
    if (strcmp(head, "small") == 0)
        speculation->draft_vocabulary =
            field_width(fields, "draft_vocabulary", DEFAULT_VOCABULARY, 1 << 24);
    else if (strcmp(head, "full") != 0)
        fields_fail(fields, STATUS_INVALID, "draft_head is \"%.40s\"; use small or full", head);
    check_other_keys(fields);
}

Status speculation_read(const Json *config, const char *served, Speculation *speculation,
                        Error *error) {
    *speculation = (Speculation){0};
    Fields fields = {.objects = {config}, .error = error};
    if (json_count(config) > 0)
        read_fields(&fields, served, speculation);
    return error_within("--speculative-config", fields.status, error);
}
