#include "engine/generate/speculation.h"

#include <string.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/engine.h"
#include "engine/load/fields.h"

enum {
    DEFAULT_DEPTH = 3,
    DEFAULT_VOCABULARY = 1 << 16,
    SHORTEST_MATCH = 3,
    LONGEST_MATCH = 8,
};

// vLLM has a name for each family's MTP, and takes "ngram" as a model too.
static DraftMethod read_method(Fields *fields) {
    const char *model = field_text(fields, "model", NULL);
    const char *name = field_text(fields, "method", model ? model : "mtp");
    if (str_ends_with(str_from(name), STR("mtp")))
        return DRAFT_MTP;
    if (strcmp(name, "ngram") == 0 || strcmp(name, "[ngram]") == 0 ||
        strcmp(name, "ngram_gpu") == 0)
        return DRAFT_NGRAM;
    log_warning("--speculative-config is ignored: the method %.60s is not implemented; use mtp or "
                "ngram",
                name);
    return DRAFT_NONE;
}

static void warn_of_other_keys(const Json *root) {
    static const char *const known[] = {"method",
                                        "model",
                                        "num_speculative_tokens",
                                        "prompt_lookup_min",
                                        "prompt_lookup_max",
                                        "adaptive",
                                        "draft_head",
                                        "draft_vocabulary"};
    JSON_FOR_EACH (member, root) {
        size_t i = 0;
        while (i < COUNT_OF(known) && !str_is(json_key(member), known[i]))
            i++;
        if (i == COUNT_OF(known))
            log_warning("--speculative-config: %.60s is ignored", json_key(member).data);
    }
}

static void read_fields(Fields *fields, Speculation *speculation) {
    speculation->method = read_method(fields);
    speculation->is_fixed = !field_flag(fields, "adaptive", true);
    const int depth = field_count(fields, "num_speculative_tokens", DEFAULT_DEPTH, INT32_MAX);
    speculation->depth = MIN(depth, MAX_DRAFTS);
    if (depth > MAX_DRAFTS && speculation->method != DRAFT_NONE)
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
}

Status speculation_read(const char *json, Speculation *speculation, Error *error) {
    *speculation = (Speculation){0};
    Json *root = NULL;
    Fields fields = {.status = json_parse(str_from(json ? json : "{}"), &root, error),
                     .error = error};
    fields.objects[0] = root;
    if (fields.status != STATUS_OK)
        error_set(error, "%s; put single quotes around the JSON", error->message);
    else if (json_type(root) != JSON_OBJECT)
        fields_fail(&fields, STATUS_INVALID,
                    "it is not an object; write it like '{\"method\": \"mtp\"}'");
    else if (json_count(root) > 0)
        read_fields(&fields, speculation);

    if (fields.status != STATUS_OK)
        error_prefix(error, "--speculative-config");
    else if (speculation->method != DRAFT_NONE)
        warn_of_other_keys(root);
    json_free(&root);
    return fields.status;
}
