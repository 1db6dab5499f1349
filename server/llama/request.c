// Reads the fields that /completion and /infill share.
#include <limits.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "server/llama/request.h"

enum {
    MAX_RESPONSE_FIELDS = 64,
    BAN = -100, // the least bias that the engine takes
};

// The first of these names that the body has.
static const char *find_alias(const Call *call, const char *name, const char *second,
                              const char *third) {
    if (json_get(call->body, name))
        return name;
    return json_get(call->body, second) || !third ? second : third;
}

Status llama_read_text(Call *call, const Json *value, const char *name, TextOptions options,
                       TokenList *tokens) {
    if (json_type(value) == JSON_STRING)
        return prompt_append_text(call, json_string(value), name, options, tokens);
    if (json_type(value) != JSON_ARRAY)
        return REJECT(call, name, "%s must be a string, or a list of strings and token ids", name);
    JSON_FOR_EACH (item, value) {
        if (json_type(item) == JSON_STRING)
            prompt_append_text(call, json_string(item), name, options, tokens);
        else
            token_list_push(tokens, value_token(call, item, name));
        TRY(call_status(call));
        options.add_special_tokens = false;
    }
    return STATUS_OK;
}

static void add_end(TokenList *ends, Token id) {
    if (id >= 0 && !token_list_has(ends, id))
        token_list_push(ends, id);
}

// llama.cpp's "end of generation": a base model ends a middle by starting the next file.
static Tokens list_ends(Call *call) {
    static const char *const spellings[] = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
                                            "<|eot_id|>", "<|eom_id|>"};
    const EngineInfo *info = engine_info(call->engine);
    const FimTokens fim = llama_find_fim_tokens(call->engine);
    TokenList ends = {0};
    for (int i = 0; i < info->eos_count; i++)
        add_end(&ends, info->eos[i] < info->vocab_size ? info->eos[i] : -1);
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        add_end(&ends, engine_find_token(call->engine, str_from(spellings[i])));
    add_end(&ends, fim.pad);
    add_end(&ends, fim.repo);
    add_end(&ends, fim.separator);
    return tokens_keep(call, &ends);
}

// Front ends send an empty string for a stop that is unset.
static void read_stops(Call *call, Request *request) {
    completion_read_stops(call, "stop", true, request);
    const Tokens ends = list_ends(call);
    request->stop_token_ids = ends.ids;
    request->stop_token_count = ends.count;
}

// An entry is a pair, or a member of an object. It names a token, or a text for all its tokens.
static Status read_bias_entry(Call *call, const Json *entry, bool is_pair, TokenList *ids,
                              float *bias) {
    const char *name = "logit_bias";
    if (is_pair && (json_type(entry) != JSON_ARRAY || json_count(entry) != 2))
        return REJECT(call, name, "logit_bias must hold pairs of a token and its bias");
    const Json *first = is_pair ? json_first(entry) : NULL;
    const Json *value = is_pair ? json_next(first) : entry;
    *bias = json_is_false(value) ? BAN : value_float(call, value, name);

    const Str text = is_pair ? json_string(first) : json_key(entry);
    if (is_pair ? json_type(first) == JSON_STRING : strspn(text.data, "0123456789") < text.size)
        return prompt_append_text(call, text, name, (TextOptions){.is_plain = true}, ids);
    token_list_push(ids, is_pair ? value_token(call, first, name) : key_token(call, entry, name));
    return call_status(call);
}

// llama.cpp ignores the end by banning its tokens.
static void read_logit_bias(Call *call, Request *request, bool bans_ends) {
    const Json *field = json_get(call->body, "logit_bias");
    const bool has_pairs = json_type(field) == JSON_ARRAY;
    if (field && !has_pairs && json_type(field) != JSON_OBJECT)
        call_reject(call, "logit_bias", "logit_bias must be a list or an object");
    TokenScore *biases = arena_alloc(
        &call->arena, (field ? MAX_LISTED_TOKENS : 0) + request->stop_token_count, sizeof *biases);
    AUTO(token_list_free) TokenList ids = {0};
    JSON_FOR_EACH (entry, field) {
        float bias;
        if (read_bias_entry(call, entry, has_pairs, &ids, &bias) != STATUS_OK)
            break;
        if (ids.count > MAX_LISTED_TOKENS) {
            call_reject(call, "logit_bias", "logit_bias may name at most %d tokens",
                        MAX_LISTED_TOKENS);
            break;
        }
        for (size_t i = request->logit_bias_count; i < ids.count; i++)
            biases[request->logit_bias_count++] =
                (TokenScore){ids.ids[i], MAX(BAN, MIN(bias, -BAN))};
    }
    for (size_t i = 0; bans_ends && i < request->stop_token_count; i++)
        biases[request->logit_bias_count++] = (TokenScore){request->stop_token_ids[i], BAN};
    request->logit_bias = biases;
}

static AnswerForm read_form(Call *call) {
    const Json *schema = field_of_type(call, call->body, "json_schema", JSON_OBJECT);
    if (!schema)
        return (AnswerForm){0};
    return (AnswerForm){json_first(schema) ? ANSWER_SCHEMA : ANSWER_OBJECT,
                        json_first(schema) ? schema : NULL,
                        engine_info(call->engine)->prefers_compact_json};
}

// -1, also as 32 bits without a sign, asks for a random one.
static void read_seed(Call *call, Request *request) {
    const int64_t seed = field_integer(call, call->body, "seed", INT64_MIN, INT64_MAX, 0);
    if (seed == -1 || seed == UINT32_MAX)
        json_remove(call->body, json_get(call->body, "seed"));
    completion_read_seed(call, request);
}

static void read_reporting(Call *call, LlamaRequest *llama) {
    const Json *body = call->body;
    CompletionRequest *completion = &llama->completion;
    completion->stream = field_bool(call, body, "stream", false);
    completion->return_token_ids = field_bool(call, body, "return_tokens", false);
    completion->request.top_logprobs =
        completion_read_top_count(call, find_alias(call, "n_probs", "logprobs", NULL), 0);
    completion->request.logprobs = completion->request.top_logprobs > 0;
    if (completion->request.logprobs)
        field_refuse_true(call, "post_sampling_probs");
    completion->return_progress =
        field_bool(call, body, "return_progress", false) && completion->stream;
    llama->timings_per_token = field_bool(call, body, "timings_per_token", false);

    const Json *paths = field_of_type(call, body, "response_fields", JSON_ARRAY);
    llama->response_fields = json_first(paths) ? paths : NULL;
    bool is_fit = json_count(paths) <= MAX_RESPONSE_FIELDS;
    JSON_FOR_EACH (path, paths)
        is_fit &= json_type(path) == JSON_STRING;
    if (!is_fit)
        call_reject(call, "response_fields", "response_fields must be a list of at most %d strings",
                    MAX_RESPONSE_FIELDS);
}

Status llama_read_request(Call *call, LlamaRequest *llama) {
    const Json *body = call->body;
    FIELDS_REFUSE(call, "grammar", "grammar_lazy", "image_data", "lora", "preserved_tokens");
    const char *limit = find_alias(call, "n_predict", "max_completion_tokens", "max_tokens");
    const char *n = find_alias(call, "n_cmpl", "n", NULL);
    *llama = (LlamaRequest){
        .completion = {.n = (size_t)field_integer(call, body, n, 1, MAX_N, 1),
                       .prompt_logprobs = -1},
        .n_predict = (int)field_integer(call, body, limit, -1, INT_MAX, -1),
        .n_indent = (int)field_integer(call, body, "n_indent", 0, INT_MAX, 0),
        .time_limit_ms = field_float(call, body, "t_max_predict_ms", 0),
        .ignore_eos = field_bool(call, body, "ignore_eos", false),
    };
    read_reporting(call, llama);

    Request *request = &llama->completion.request;
    request->max_tokens = llama->n_predict == 0 ? 1 : llama->n_predict; // 0 would compute nothing
    request->skip_special_tokens = true;
    request->skip_reading_prefix_cache = !field_bool(call, body, "cache_prompt", true);
    request->form = read_form(call);
    llama_read_sampling(call, request);
    read_seed(call, request);
    read_stops(call, request);
    read_logit_bias(call, request, llama->ignore_eos);
    completion_read_scheduling(call, request);
    return call_status(call);
}
