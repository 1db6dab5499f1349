#include "server/api/completion_request.h"

#include <limits.h>

#include "engine/base/random.h"
#include "engine/base/sizes.h"

enum {
    MAX_BAD_WORDS = 256
};

// vLLM acts on these, so to ignore them would be to give a wrong answer.
static void refuse_unsupported(Call *call) {
    FIELDS_REFUSE(call, "guided_grammar", "guided_whitespace_pattern", "logits_processors",
                  "structural_tag");
    field_refuse_true(call, "use_beam_search");
    field_refuse_true(call, "watermarking");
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

const Json *field_of_tokens(Call *call, const char *name, JsonType type) {
    const Json *field = field_of_type(call, call->body, name, type);
    if (json_count(field) <= MAX_LISTED_TOKENS)
        return field;
    call_reject(call, name, "%s may have at most %d entries", name, MAX_LISTED_TOKENS);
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
static const Str *read_strings(Call *call, const char *name, size_t most, bool skips_empty,
                               size_t *count) {
    const Json *field = json_get(call->body, name);
    Str *strings = arena_alloc(&call->arena, most, sizeof *strings);
    JSON_FOR_EACH_OR_ONE (item, field) {
        const Str text = json_string(item);
        if (skips_empty && json_type(item) == JSON_STRING && text.size == 0)
            continue;
        if (text.size == 0 || text.size > MAX_STRING_BYTES || *count == most) {
            call_reject(call, name,
                        "%s must be a string of 1 to %d bytes, or a list of at most %zu", name,
                        MAX_STRING_BYTES, most);
            break;
        }
        strings[(*count)++] = text;
    }
    return strings;
}

void completion_read_stops(Call *call, const char *name, bool skips_empty, Request *request) {
    request->stop = read_strings(call, name, MAX_STOP_STRINGS, skips_empty, &request->stop_count);
}

static void read_other_ends(Call *call, Request *request) {
    const Tokens tokens =
        value_tokens(call, field_of_tokens(call, "stop_token_ids", JSON_ARRAY), "stop_token_ids");
    request->stop_token_ids = tokens.ids;
    request->stop_token_count = tokens.count;

    const Json *loops = field_of_type(call, call->body, "repetition_detection", JSON_OBJECT);
    RepetitionLimit *limit = &request->repetition;
    limit->min_pattern_size = (int)field_integer(call, loops, "min_pattern_size", 0, INT_MAX, 0);
    limit->max_pattern_size = (int)field_integer(call, loops, "max_pattern_size", 0, INT_MAX, 0);
    limit->min_count = (int)field_integer(call, loops, "min_count", 0, INT_MAX, 0);
}

static void read_bans(Call *call, Request *request) {
    const Json *list = field_of_type(call, call->body, "allowed_token_ids", JSON_ARRAY);
    if (list && !json_first(list))
        call_reject(call, "allowed_token_ids", "allowed_token_ids is empty; leave it out");
    const Tokens allowed = value_tokens(call, list, "allowed_token_ids");
    request->allowed_token_ids = allowed.ids;
    request->allowed_token_count = allowed.count;
    request->bad_words =
        read_strings(call, "bad_words", MAX_BAD_WORDS, false, &request->bad_word_count);
}

void completion_read_scheduling(Call *call, Request *request) {
    request->priority = field_integer(call, call->body, "priority", INT64_MIN, INT64_MAX, 0);
    const Json *salt = field_of_type(call, call->body, "cache_salt", JSON_STRING);
    request->cache_salt = json_string(salt);
    if (salt && (request->cache_salt.size == 0 || request->cache_salt.size > MAX_STRING_BYTES))
        call_reject(call, "cache_salt", "cache_salt must be a string of 1 to %d bytes",
                    MAX_STRING_BYTES);
    const Json *mode = json_get(call->body, "prefix_reuse");
    request->may_approximate =
        mode ? str_is(json_string(mode), "approximate") : engine_info(call->engine)->approximates;
    if (mode && !request->may_approximate && !str_is(json_string(mode), "exact"))
        call_reject(call, "prefix_reuse", "prefix_reuse must be exact or approximate");
}

static void read_truncation(Call *call, CompletionRequest *completion) {
    const char *name = "truncate_prompt_tokens";
    completion->prompt_limit = (int)field_integer(call, call->body, name, -1, INT_MAX, 0);
    if (completion->prompt_limit == 0 && json_get(call->body, name))
        call_reject(call, name, "%s cannot be 0; give a length, or -1", name);
    const Json *side = json_get(call->body, "truncation_side");
    completion->truncate_right = str_is(json_string(side), "right");
    if (side && !completion->truncate_right && !str_is(json_string(side), "left"))
        call_reject(call, "truncation_side", "truncation_side must be left or right");
}

Tokens completion_truncate(const Call *call, const CompletionRequest *completion, Tokens prompt) {
    const int room =
        engine_info(call->engine)->max_model_len - MAX(completion->request.max_tokens, 1);
    const int limit = completion->prompt_limit < 0 ? room : completion->prompt_limit;
    if (limit <= 0 || prompt.count <= (size_t)limit)
        return prompt;
    return (Tokens){prompt.ids + (completion->truncate_right ? 0 : prompt.count - limit), limit};
}

int completion_read_top_count(Call *call, const char *name, int fallback) {
    if (!json_get(call->body, name))
        return fallback;
    const int vocab_size = engine_info(call->engine)->vocab_size;
    const int flag = call->service->options.max_logprobs;
    const int most = flag < 0 ? vocab_size : MIN(flag, vocab_size);
    const int count = (int)field_integer(call, call->body, name, -1, INT_MAX, 0);
    if ((count < 0 ? vocab_size : count) <= most)
        return count < 0 ? vocab_size : count;
    call_reject(call, name, "%s must be an integer from 0 to %d%s", name, most,
                most < vocab_size ? "; ask for fewer, or raise --max-logprobs" : "");
    return fallback;
}

// Under --seed, the requests that have none are given one after another from its stream.
void completion_read_seed(Call *call, Request *request) {
    Service *service = call->service;
    request->has_seed = json_get(call->body, "seed") != NULL;
    request->seed = (uint64_t)field_integer(call, call->body, "seed", INT64_MIN, INT64_MAX, 0);
    if (request->has_seed || !service->options.has_seed)
        return;
    Random stream = {service->options.seed};
    request->has_seed = true;
    request->seed = random_bits(&stream) + MAX_N * service->seeds_drawn++;
}

void completion_read(Call *call, const char *stop_field, CompletionRequest *completion) {
    const Json *body = call->body;
    refuse_unsupported(call);
    *completion = (CompletionRequest){
        .n = 1, .stream = field_bool(call, body, "stream", false), .prompt_logprobs = -1};
    read_truncation(call, completion);

    Request *request = &completion->request;
    request->max_tokens = MAX_TOKENS_FILL_CONTEXT;
    request->sampling = read_sampling(call);
    completion_read_seed(call, request);
    request->min_tokens = (int)field_integer(call, body, "min_tokens", 0, INT_MAX, 0);
    request->ignore_eos = field_bool(call, body, "ignore_eos", false);
    request->include_stop_str_in_output =
        field_bool(call, body, "include_stop_str_in_output", false);
    request->skip_special_tokens = field_bool(call, body, "skip_special_tokens", true);
    read_logit_bias(call, request);
    read_bans(call, request);
    completion_read_stops(call, stop_field, false, request);
    read_other_ends(call, request);
    completion_read_scheduling(call, request);
}

Request completion_choice(const CompletionRequest *completion, size_t index) {
    const Tokens prompt = completion->prompts[index / completion->n].tokens;
    Request request = completion->request;
    request.prompt = prompt.ids;
    request.prompt_count = prompt.count;
    request.seed += index % completion->n;
    request.prompt_logprobs |= completion->prompt_logprobs >= 0;
    request.top_logprobs = MAX(request.top_logprobs, completion->prompt_logprobs);
    return request;
}
