// Reads the shared fields. This checks types and sizes; the engine checks the ranges of sampling.
#include <limits.h>

#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "server/api/answer_form.h"
#include "server/api/openai.h"

enum {
    MAX_BAD_WORDS = 256
};

// vLLM acts on these, so to ignore them would be to give a wrong answer.
static const char *const unsupported_fields[] = {"guided_grammar", "guided_whitespace_pattern",
                                                 "logits_processors", "structural_tag"};

static void refuse_unsupported(Call *call, int64_t n) {
    static const char *const switches[] = {"return_prompt_text", "return_token_offsets",
                                           "use_beam_search", "watermarking"};
    for (size_t i = 0; i < COUNT_OF(switches); i++)
        field_refuse_true(call, switches[i]);
    if (json_get(json_get(call->body, "kv_transfer_params"), "prompt_token_ids"))
        call_set_failure(call, 400, "kv_transfer_params",
                         "prompt_token_ids in kv_transfer_params is not supported; send them as "
                         "the prompt of a completion");
    fields_refuse(call, unsupported_fields, COUNT_OF(unsupported_fields));
    if (field_integer(call, call->body, "best_of", 1, INT_MAX, n) > n)
        call_set_failure(call, 400, "best_of", "best_of is not supported; leave it out");
}

static Sampling read_sampling(Call *call) {
    const Json *body = call->body;
    Sampling sampling = engine_info(call->engine)->sampling;
    const int top_k = (int)field_integer(call, body, "top_k", -1, INT_MAX, sampling.top_k);
    sampling.top_k = MAX(top_k, 0);
    sampling.temperature = field_float(call, body, "temperature", sampling.temperature);
    sampling.top_p = field_float(call, body, "top_p", sampling.top_p);
    sampling.min_p = field_float(call, body, "min_p", sampling.min_p);
    sampling.presence_penalty =
        field_float(call, body, "presence_penalty", sampling.presence_penalty);
    sampling.frequency_penalty =
        field_float(call, body, "frequency_penalty", sampling.frequency_penalty);
    sampling.repetition_penalty =
        field_float(call, body, "repetition_penalty", sampling.repetition_penalty);
    return sampling;
}

// A list or a map with an entry for each of a few tokens.
static const Json *field_of_tokens(Call *call, const char *name, JsonType type) {
    const Json *field = field_of_type(call, call->body, name, type);
    if (json_count(field) <= MAX_LISTED_TOKENS)
        return field;
    call_set_failure(call, 400, name, "%s may have at most %d entries", name, MAX_LISTED_TOKENS);
    return NULL;
}

static void read_logit_bias(Call *call, Request *request) {
    const Json *map = field_of_tokens(call, "logit_bias", JSON_OBJECT);
    TokenScore *biases = arena_alloc(&call->arena, json_count(map), sizeof *biases);
    JSON_FOR_EACH (member, map) {
        const float bias = value_float(call, member, "logit_bias");
        biases[request->logit_bias_count++] =
            (TokenScore){key_token(call, member, "logit_bias"), MAX(-100, MIN(bias, 100))};
    }
    request->logit_bias = biases;
}

// Takes one string, or a list.
static const Str *read_strings(Call *call, const char *name, size_t most, size_t *count) {
    const Json *field = json_get(call->body, name);
    const bool is_list = json_type(field) == JSON_ARRAY;
    Str *strings = arena_alloc(&call->arena, most, sizeof *strings);
    for (const Json *item = is_list ? json_first(field) : field; item;
         item = is_list ? json_next(item) : NULL) {
        const Str text = json_string(item);
        if (text.size == 0 || text.size > MAX_STRING_BYTES || *count == most) {
            call_set_failure(call, 400, name,
                             "%s must be a string of 1 to %d bytes, or a list of at most %zu", name,
                             MAX_STRING_BYTES, most);
            break;
        }
        strings[(*count)++] = text;
    }
    return strings;
}

static void read_stops(Call *call, Request *request) {
    const Tokens tokens =
        value_tokens(call, field_of_tokens(call, "stop_token_ids", JSON_ARRAY), "stop_token_ids");
    request->stop_token_ids = tokens.ids;
    request->stop_token_count = tokens.count;
    request->stop = read_strings(call, "stop", MAX_STOP_STRINGS, &request->stop_count);

    const Json *loops = field_of_type(call, call->body, "repetition_detection", JSON_OBJECT);
    RepetitionLimit *limit = &request->repetition;
    limit->min_pattern_size = (int)field_integer(call, loops, "min_pattern_size", 0, INT_MAX, 0);
    limit->max_pattern_size = (int)field_integer(call, loops, "max_pattern_size", 0, INT_MAX, 0);
    limit->min_count = (int)field_integer(call, loops, "min_count", 0, INT_MAX, 0);
}

static void read_bans(Call *call, Request *request) {
    const Json *list = field_of_type(call, call->body, "allowed_token_ids", JSON_ARRAY);
    if (list && !json_first(list))
        call_set_failure(call, 400, "allowed_token_ids",
                         "allowed_token_ids is empty; leave it out");
    const Tokens allowed = value_tokens(call, list, "allowed_token_ids");
    request->allowed_token_ids = allowed.ids;
    request->allowed_token_count = allowed.count;
    request->bad_words = read_strings(call, "bad_words", MAX_BAD_WORDS, &request->bad_word_count);
}

void openai_read_reuse(Call *call, Request *request) {
    const Json *salt = field_of_type(call, call->body, "cache_salt", JSON_STRING);
    request->cache_salt = json_string(salt);
    if (salt && (request->cache_salt.size == 0 || request->cache_salt.size > MAX_STRING_BYTES))
        call_set_failure(call, 400, "cache_salt", "cache_salt must be a string of 1 to %d bytes",
                         MAX_STRING_BYTES);
    const Json *mode = json_get(call->body, "prefix_reuse");
    request->may_approximate =
        mode ? str_is(json_string(mode), "approximate") : engine_info(call->engine)->approximates;
    if (mode && !request->may_approximate && !str_is(json_string(mode), "exact"))
        call_set_failure(call, 400, "prefix_reuse", "prefix_reuse must be exact or approximate");
}

static void read_truncation(Call *call, Order *order) {
    const char *name = "truncate_prompt_tokens";
    order->prompt_limit = (int)field_integer(call, call->body, name, -1, INT_MAX, 0);
    if (order->prompt_limit == 0 && json_get(call->body, name))
        call_set_failure(call, 400, name, "%s cannot be 0; give a length, or -1", name);
    const Json *side = json_get(call->body, "truncation_side");
    order->truncate_right = str_is(json_string(side), "right");
    if (side && !order->truncate_right && !str_is(json_string(side), "left"))
        call_set_failure(call, 400, "truncation_side", "truncation_side must be left or right");
}

Tokens openai_truncate(const Call *call, const Order *order, Tokens prompt) {
    const int room = engine_info(call->engine)->max_model_len - MAX(order->request.max_tokens, 1);
    const int limit = order->prompt_limit < 0 ? room : order->prompt_limit;
    if (limit <= 0 || prompt.count <= (size_t)limit)
        return prompt;
    return (Tokens){prompt.ids + (order->truncate_right ? 0 : prompt.count - limit), limit};
}

int openai_read_top_count(Call *call, const char *name, int fallback) {
    if (!json_get(call->body, name))
        return fallback;
    const int vocab_size = engine_info(call->engine)->vocab_size;
    const int flag = call->service->options.max_logprobs;
    const int most = flag < 0 ? vocab_size : MIN(flag, vocab_size);
    const int count = (int)field_integer(call, call->body, name, -1, INT_MAX, 0);
    if ((count < 0 ? vocab_size : count) <= most)
        return count < 0 ? vocab_size : count;
    call_set_failure(call, 400, name, "%s must be an integer from 0 to %d%s", name, most,
                     most < vocab_size ? "; ask for fewer, or raise --max-logprobs" : "");
    return fallback;
}

void openai_read_logprob_tokens(Call *call, Request *request) {
    const char *name = "logprob_token_ids";
    const Tokens listed = value_tokens(call, field_of_tokens(call, name, JSON_ARRAY), name);
    if (listed.count == 0)
        return;
    if (!request->logprobs)
        call_set_failure(call, 400, name, "%s needs logprobs; set that too", name);
    request->logprob_token_ids = listed.ids;
    request->logprob_token_count = listed.count;
}

static void read_reporting(Call *call, Order *order) {
    const Json *body = call->body;
    const ServiceOptions *server = &call->service->options;
    order->stream = field_bool(call, body, "stream", false);
    const Json *options = field_of_type(call, body, "stream_options", JSON_OBJECT);
    order->include_usage =
        field_bool(call, options, "include_usage", false) || server->force_include_usage;
    order->continuous_usage =
        (field_bool(call, options, "continuous_usage_stats", false) && order->include_usage) ||
        server->force_include_usage;

    order->return_progress = field_bool(call, body, "return_progress", false) && order->stream;
    order->return_token_ids = field_bool(call, body, "return_token_ids", false);
    order->tokens_as_ids =
        field_bool(call, body, "return_tokens_as_token_ids", server->tokens_as_ids);
    order->prompt_logprobs = openai_read_top_count(call, "prompt_logprobs", -1);
    if (order->prompt_logprobs >= 0 && order->stream)
        call_set_failure(call, 400, "prompt_logprobs",
                         "prompt_logprobs cannot be streamed; leave out one of the two");
}

// Under --seed, the requests that have none are given one after another from its stream.
void openai_read_seed(Call *call, Request *request) {
    Service *service = call->service;
    request->has_seed = json_get(call->body, "seed") != NULL;
    request->seed = (uint64_t)field_integer(call, call->body, "seed", INT64_MIN, INT64_MAX, 0);
    if (request->has_seed || !service->options.has_seed)
        return;
    Random stream = {service->options.seed};
    request->has_seed = true;
    request->seed = random_bits(&stream) + MAX_N * service->seeds_drawn++;
}

Status openai_read_order(Call *call, Order *order) {
    const Json *body = call->body;
    *order = (Order){0};
    order->n = (size_t)field_integer(call, body, "n", 1, MAX_N, 1);
    refuse_unsupported(call, (int64_t)order->n);

    read_reporting(call, order);
    read_truncation(call, order);

    Request *request = &order->request;
    request->sampling = read_sampling(call);
    openai_read_seed(call, request);
    request->priority = field_integer(call, body, "priority", INT64_MIN, INT64_MAX, 0);
    request->min_tokens = (int)field_integer(call, body, "min_tokens", 0, INT_MAX, 0);
    request->ignore_eos = field_bool(call, body, "ignore_eos", false);
    request->include_stop_str_in_output =
        field_bool(call, body, "include_stop_str_in_output", false);
    request->skip_special_tokens = field_bool(call, body, "skip_special_tokens", true);
    request->form = answer_form_read(call);
    read_logit_bias(call, request);
    read_bans(call, request);
    read_stops(call, request);
    openai_read_reuse(call, request);
    return call_status(call);
}
