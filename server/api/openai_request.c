// Reads the shared fields. This checks types and sizes; the engine checks the ranges of sampling.
#include <limits.h>

#include "engine/base/sizes.h"
#include "server/api/openai.h"

enum {
    MAX_N = 128,
    MAX_STOP_STRINGS = 64,
    MAX_STOP_BYTES = 1024,
    MAX_LISTED_TOKENS = 1024, // in stop_token_ids, and in logit_bias
};

// vLLM acts on these, so to ignore them would be to give a wrong answer.
static const char *const unsupported_fields[] = {
    "allowed_token_ids",
    "bad_words",
    "guided_choice",
    "guided_grammar",
    "guided_json",
    "guided_regex",
    "logits_processors",
    "prompt_logprobs",
    "repetition_detection",
    "return_token_ids",
    "return_tokens_as_token_ids",
    "structured_outputs",
    "truncate_prompt_tokens",
    "use_beam_search",
};

static void refuse_unsupported(Call *call, int64_t n) {
    fields_refuse(call, unsupported_fields, COUNT_OF(unsupported_fields));
    const Json *format = field_of_type(call, call->body, "response_format", JSON_OBJECT);
    if (format && !str_is(json_string(json_get(format, "type")), "text"))
        call_set_failure(call, 400, "response_format",
                         "response_format supports only the type \"text\"; leave it out");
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

static void read_stops(Call *call, Request *request) {
    const Tokens tokens =
        value_tokens(call, field_of_tokens(call, "stop_token_ids", JSON_ARRAY), "stop_token_ids");
    request->stop_token_ids = tokens.ids;
    request->stop_token_count = tokens.count;

    const Json *field = json_get(call->body, "stop");
    const bool is_list = json_type(field) == JSON_ARRAY;
    Str *stops = arena_alloc(&call->arena, MAX_STOP_STRINGS, sizeof *stops);
    request->stop = stops;
    for (const Json *item = is_list ? json_first(field) : field; item;
         item = is_list ? json_next(item) : NULL) {
        const Str stop = json_string(item);
        if (stop.size == 0 || stop.size > MAX_STOP_BYTES ||
            request->stop_count == MAX_STOP_STRINGS) {
            call_set_failure(call, 400, "stop",
                             "stop must be a string of 1 to %d bytes, or a list of at most %d",
                             MAX_STOP_BYTES, MAX_STOP_STRINGS);
            return;
        }
        stops[request->stop_count++] = stop;
    }
}

Status openai_read_order(Call *call, Order *order) {
    const Json *body = call->body;
    *order = (Order){0};
    order->n = (size_t)field_integer(call, body, "n", 1, MAX_N, 1);
    refuse_unsupported(call, (int64_t)order->n);

    order->stream = field_bool(call, body, "stream", false);
    const Json *options = field_of_type(call, body, "stream_options", JSON_OBJECT);
    order->include_usage = field_bool(call, options, "include_usage", false);
    order->continuous_usage =
        field_bool(call, options, "continuous_usage_stats", false) && order->include_usage;

    Request *request = &order->request;
    request->sampling = read_sampling(call);
    request->has_seed = json_get(body, "seed") != NULL;
    request->seed = (uint64_t)field_integer(call, body, "seed", INT64_MIN, INT64_MAX, 0);
    request->min_tokens = (int)field_integer(call, body, "min_tokens", 0, INT_MAX, 0);
    request->ignore_eos = field_bool(call, body, "ignore_eos", false);
    request->include_stop_str_in_output =
        field_bool(call, body, "include_stop_str_in_output", false);
    request->skip_special_tokens = field_bool(call, body, "skip_special_tokens", true);
    read_logit_bias(call, request);
    read_stops(call, request);
    return call_status(call);
}
