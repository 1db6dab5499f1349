#include "engine/runtime/speculation.h"

#include <string.h>

#include "engine/base/log.h"
#include "engine/load/config/fields.h"
#include "engine/types/limits.h"

enum {
    NAMED_DEPTH = 3, // for the methods mtp and ngram
    AUTO_HEAD_DEPTH = 7,
    DEFAULT_VOCABULARY = 1 << 16,
    SHORTEST_SUFFIX = 2,
    SHORTEST_NGRAM = 3,
    LONGEST_NGRAM = 8,
};

typedef enum {
    METHOD_AUTO,
    METHOD_NONE,
    METHOD_MTP,
    METHOD_SUFFIX,
    METHOD_NGRAM,
} Method;

static bool names_ngram(const char *name) {
    return IS_AMONG(name, "ngram", "[ngram]", "ngram_gpu");
}

// vLLM has a name for each family's MTP.
static bool names_mtp(const char *name) {
    return strcmp(name, "mtp") == 0 ||
           (str_ends_with(str_from(name), STR("_mtp")) && !strchr(name, '/'));
}

// vLLM takes a method as a model too, and the served model for its own MTP head.
static Method read_method(Fields *fields, const char *served) {
    const char *model = field_text(fields, "model", served);
    const bool is_method = names_ngram(model) || strcmp(model, "suffix") == 0;
    const char *unnamed = is_method ? model : json_count(fields->objects[0]) > 0 ? "mtp" : "auto";
    const char *name = field_text(fields, "method", unnamed);
    if (names_ngram(name))
        return METHOD_NGRAM;
    if (strcmp(name, "suffix") == 0)
        return METHOD_SUFFIX;
    if (strcmp(name, "none") == 0)
        return METHOD_NONE;
    if (!names_mtp(name) && strcmp(name, "auto") != 0)
        fields_fail(fields, STATUS_UNSUPPORTED,
                    "the method \"%.60s\" is not implemented; use auto, mtp, suffix, ngram or none",
                    name);
    if (strcmp(model, served) != 0 && !names_mtp(model))
        fields_fail(fields, STATUS_UNSUPPORTED,
                    "drafting with another model (%.200s) is not implemented; leave `model` out, "
                    "and use the method mtp or suffix",
                    model);
    return names_mtp(name) ? METHOD_MTP : METHOD_AUTO;
}

static bool is_read(const char *key) {
    return IS_AMONG(key, "method", "model", "num_speculative_tokens", "prompt_lookup_min",
                    "prompt_lookup_max", "adaptive", "draft_head", "draft_vocabulary",
                    "suffix_decoding_max_tree_depth", "suffix_decoding_max_cached_requests",
                    "suffix_decoding_max_spec_factor", "suffix_decoding_min_token_prob");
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

static int read_depth(Fields *fields, Method method) {
    const int tree = field_count(fields, "suffix_decoding_max_tree_depth", MAX_DRAFTS, INT32_MAX);
    const bool is_short = method == METHOD_MTP || method == METHOD_NGRAM;
    const int depth = field_count(fields, "num_speculative_tokens",
                                  is_short ? NAMED_DEPTH : MIN(tree, MAX_DRAFTS), INT32_MAX);
    if (depth > MAX_DRAFTS && fields->status == STATUS_OK)
        log_warning("--speculative-config: num_speculative_tokens is lowered to %d", MAX_DRAFTS);
    return MIN(depth, MAX_DRAFTS);
}

static void read_matching(Fields *fields, Method method, Speculation *speculation) {
    const int least = field_count(fields, "prompt_lookup_min", 1, 1 << 10);
    const int longest =
        field_count(fields, "prompt_lookup_max", MAX(least, LONGEST_NGRAM), 1 << 10);
    speculation->shortest_match = field_count(
        fields, "prompt_lookup_min",
        method == METHOD_NGRAM ? MIN(SHORTEST_NGRAM, longest) : MIN(SHORTEST_SUFFIX, longest),
        longest);
    speculation->match_factor =
        (float)field_number(fields, "suffix_decoding_max_spec_factor", MAX_DRAFTS, 0, 1e6);
    speculation->least_chance =
        (float)field_number(fields, "suffix_decoding_min_token_prob", 0, 0, 1);
    const double requests = field_number(fields, "suffix_decoding_max_cached_requests", 1, 0, 1e18);
    speculation->keeps_replies = requests > 0 && (method == METHOD_AUTO || method == METHOD_SUFFIX);
}

static void read_head(Fields *fields, Speculation *speculation) {
    const char *head = field_text(fields, "draft_head", "small");
    if (strcmp(head, "small") == 0)
        speculation->draft_vocabulary =
            field_width(fields, "draft_vocabulary", DEFAULT_VOCABULARY, 1 << 24);
    else if (strcmp(head, "full") != 0)
        fields_fail(fields, STATUS_INVALID, "draft_head is \"%.40s\"; use small or full", head);
}

// A GPU rounds a row by the size of its batch, so there drafts could change a lone request's reply.
Status speculation_read(const EngineOptions *options, Speculation *speculation, Error *error) {
    Fields fields = {.objects = {options->speculative_config}, .error = error};
    Method method = read_method(&fields, options->model);
    if (json_count(options->speculative_config) == 0 &&
        (options->no_default_drafts || options->offload & (OFFLOAD_HEAD | OFFLOAD_DENSE)))
        method = METHOD_NONE;
    const int depth = read_depth(&fields, method);
    *speculation = (Speculation){
        .most_predicted = method == METHOD_MTP    ? depth
                          : method == METHOD_AUTO ? MIN(depth, AUTO_HEAD_DEPTH)
                                                  : 0,
        .most_copied = method == METHOD_MTP || method == METHOD_NONE ? 0 : depth,
        .step_rows = MAX_STEP_DRAFTS,
        .is_fixed = !field_flag(&fields, "adaptive", true),
        .is_optional = method == METHOD_AUTO,
    };
    read_matching(&fields, method, speculation);
    // Whoever turns the prefix cache off may not want requests to feel one another's text.
    speculation->keeps_replies &= !options->no_prefix_caching;
    read_head(&fields, speculation);
    check_other_keys(&fields);
    if (options->offload & OFFLOAD_HEAD && speculation->most_predicted > 0 &&
        speculation->draft_vocabulary == 0)
        fields_fail(&fields, STATUS_INVALID,
                    "drafts cannot use the full head when it is on the GPU; leave draft_head out");
    return error_within("--speculative-config", fields.status, error);
}

bool speculation_give_way(Speculation *speculation, const char *reason) {
    if (!speculation->is_optional || speculation_depth(speculation) == 0)
        return false;
    const bool has_head = speculation->most_predicted > 0;
    error_set(&speculation->given_way, "%s left out, since otherwise %s",
              has_head ? "the MTP head is" : "drafts are", reason);
    speculation->most_predicted = 0;
    speculation->step_rows = MAX_DRAFTS;
    speculation->most_copied *= has_head;
    speculation->keeps_replies &= has_head;
    return true;
}

void speculation_log(const Speculation *speculation) {
    const char *bound = speculation->is_fixed ? "" : "up to ";
    if (speculation->most_predicted > 0 && speculation->most_copied > 0)
        log_info("speculative decoding: %s%d drafts a step by mtp, or %d by suffix", bound,
                 speculation->most_predicted, speculation->most_copied);
    else if (speculation_depth(speculation) > 0)
        log_info("speculative decoding: %s%d drafts a step by %s", bound,
                 speculation_depth(speculation),
                 speculation->most_predicted > 0 ? "mtp" : "suffix");
    if (*speculation->given_way.message)
        log_info("speculative decoding: %s", speculation->given_way.message);
}
