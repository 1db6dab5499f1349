// POST /v1/completions
#include <limits.h>
#include <math.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/api/prompt.h"
#include "server/openai/openai.h"
#include "server/openai/request.h"
#include "server/openai/response.h"

enum {
    DEFAULT_MAX_TOKENS = 16
};

static size_t count_characters(Str text) {
    size_t count = 0;
    for (size_t offset = 0; offset < text.size; count++)
        utf8_next(text, &offset);
    return count;
}

typedef struct {
    Buffer name;
    float logprob;
    bool is_hidden; // by a better one of its name
} Alternative;

static int compare_alternatives(const void *a, const void *b) {
    const Alternative *x = *(Alternative *const *)a, *y = *(Alternative *const *)b;
    const int order = str_compare(buffer_str(&x->name), buffer_str(&y->name));
    if (order != 0)
        return order;
    return x->logprob == y->logprob ? (x > y) - (x < y) : x->logprob < y->logprob ? 1 : -1;
}

// The best tokens and the chosen one, by name. Of tokens with the same name only the best is kept:
// clients compare the largest value with the chosen token's to tell whether that was greedy.
static void put_alternatives(JsonWriter *out, const Engine *engine, const ScoredToken *token,
                             bool as_ids) {
    const int count = token->top_count + 1;
    AUTO_FREE Alternative *all = mem_alloc(count, sizeof *all);
    AUTO_FREE Alternative **by_name = mem_alloc(count, sizeof(Alternative *));
    for (int rank = 0; rank < count; rank++) {
        const TokenScore score = rank < token->top_count ? token->top[rank] : token->chosen;
        logprobs_name_token(&all[rank].name, engine, score.id, as_ids);
        all[rank].logprob = score.value;
        by_name[rank] = &all[rank];
    }
    qsort((void *)by_name, count, sizeof(Alternative *), compare_alternatives);
    for (int i = 1; i < count; i++)
        by_name[i]->is_hidden =
            str_equal(buffer_str(&by_name[i - 1]->name), buffer_str(&by_name[i]->name));

    json_begin_object(out, NULL);
    for (Alternative *each = all; each < all + count; each++) {
        if (!each->is_hidden) {
            json_put_key(out, buffer_str(&each->name));
            json_put_double(out, NULL, each->logprob);
        }
        buffer_free(&each->name);
    }
    json_end(out);
}

static void put_logprobs(JsonWriter *out, const Engine *engine, Choice *choice) {
    enum {
        NAMES,
        OFFSETS,
        SCORES,
        ALTERNATIVES,
        COLUMNS
    };
    static const char *const keys[] = {"tokens", "text_offset", "token_logprobs", "top_logprobs"};
    JsonWriter columns[COLUMNS] = {0};
    for (size_t i = 0; i < choice->token_count; i++) {
        const ScoredToken *token = &choice->tokens[i];
        AUTO(buffer_free) Buffer name = {0};
        logprobs_name_token(&name, engine, token->chosen.id, choice->tokens_as_ids);
        json_put_string(&columns[NAMES], NULL, buffer_str(&name));
        json_put_count(&columns[OFFSETS], NULL, choice->text_offset);
        choice->text_offset += count_characters(buffer_str(&name));
        if (isnan(token->chosen.value)) {
            json_put_null(&columns[SCORES], NULL);
            json_put_null(&columns[ALTERNATIVES], NULL);
        } else {
            json_put_double(&columns[SCORES], NULL, token->chosen.value);
            put_alternatives(&columns[ALTERNATIVES], engine, token, choice->tokens_as_ids);
        }
    }
    json_begin_object(out, "logprobs");
    for (int column = 0; column < COLUMNS; column++) {
        json_put_items(out, keys[column], buffer_str(&columns[column].text));
        buffer_free(&columns[column].text);
    }
    json_end(out);
}

static const CompletionFormat format = {
    .id_prefix = "cmpl",
    .object = "text_completion",
    .chunk_object = "text_completion",
    .put_logprobs = put_logprobs,
};

static Status read_prompt(Call *call, const CompletionRequest *completion, const Json *value,
                          bool echo, Prompt *prompt) {
    if (json_type(value) == JSON_STRING) {
        TRY(prompt_from_text(call, json_string(value), &prompt->tokens));
    } else if (json_type(value) == JSON_ARRAY) {
        prompt->tokens = value_tokens(call, value, "prompt");
        TRY(call_status(call));
    } else {
        return REJECT(call, "prompt",
                      "prompt must be a string, a list of token ids, or a list of either");
    }
    if (prompt->tokens.count == 0)
        return REJECT(call, "prompt", "prompt is empty; send at least one token");

    const size_t whole = prompt->tokens.count;
    prompt->tokens = completion_truncate(call, completion, prompt->tokens);
    if (echo && json_type(value) == JSON_STRING && prompt->tokens.count == whole)
        prompt->echo = json_string(value);
    else if (echo && engine_info(call->engine)->has_tokenizer)
        return prompt_spell(call, prompt->tokens, "prompt", &prompt->echo);
    return STATUS_OK;
}

static Status read_prompts(Call *call, bool echo, CompletionRequest *completion) {
    const Json *field = json_get(call->body, "prompt");
    const JsonType first = json_type(json_first(field));
    const bool several =
        json_type(field) == JSON_ARRAY && (first == JSON_STRING || first == JSON_ARRAY);
    completion->prompt_count = several ? json_count(field) : 1;
    if (completion->prompt_count * completion->n > MAX_CHOICES)
        return REJECT(call, "prompt",
                      "the number of prompts times n is more than %d; ask for less at a time",
                      MAX_CHOICES);

    Prompt *prompts = arena_alloc(&call->arena, completion->prompt_count, sizeof *prompts);
    completion->prompts = prompts;
    const Json *value = several ? json_first(field) : field;
    for (size_t i = 0; i < completion->prompt_count; i++, value = json_next(value))
        TRY(read_prompt(call, completion, value, echo, &prompts[i]));
    return STATUS_OK;
}

Status route_completions(Call *call) {
    const Json *body = call->body;
    CompletionRequest completion;
    openai_read_completion(call, &completion);
    FIELDS_REFUSE(call, "prompt_embeds", "suffix", "thinking_token_budget");

    Request *request = &completion.request;
    const bool echo = field_bool(call, body, "echo", false);
    request->max_tokens =
        (int)field_integer(call, body, "max_tokens", echo ? 0 : 1, INT_MAX, DEFAULT_MAX_TOKENS);
    request->logprobs = json_get(body, "logprobs") != NULL;
    request->prompt_logprobs = request->logprobs && echo;
    request->top_logprobs = // clients send chat's boolean here too
        json_type(json_get(body, "logprobs")) == JSON_BOOL
            ? json_is_true(json_get(body, "logprobs"))
            : completion_read_top_count(call, "logprobs", 0);
    openai_read_logprob_tokens(call, request);
    TRY(call_status(call));

    TRY(read_prompts(call, echo, &completion));
    if (!echo) // which may point into it
        json_remove(call->body, json_get(body, "prompt"));
    return openai_respond(call, &completion, &format);
}
