// POST /v1/chat/completions
#include "server/api/chat_completions.h"

#include <limits.h>

#include "engine/base/sizes.h"
#include "server/api/prompt.h"
#include "server/api/routes.h"
#include "server/api/tools.h"

static void write_content(Buffer *out, const Choice *choice, bool streamed) {
    chat_message_write(out, &choice->message, buffer_str(&choice->text), streamed);
}

// Leaves the object open. The bytes stay raw, so that a client can join split characters.
static void begin_score(Buffer *out, const Engine *engine, TokenScore score, bool as_id) {
    const Str bytes = engine_token_bytes(engine, score.id);
    buffer_append(out, STR("{\"token\":"));
    Buffer name = {0};
    openai_name_token(&name, engine, score.id, as_id);
    json_write_string(out, buffer_str(&name));
    buffer_free(&name);
    buffer_append(out, STR(",\"logprob\":"));
    json_write_double(out, score.value);
    buffer_append(out, STR(",\"bytes\":["));
    for (size_t i = 0; i < bytes.size; i++)
        buffer_printf(out, "%s%d", i > 0 ? "," : "", (uint8_t)bytes.data[i]);
    buffer_append_byte(out, ']');
}

static void write_logprobs(Buffer *out, const Engine *engine, Choice *choice) {
    buffer_append(out, STR("{\"content\":["));
    for (size_t i = 0; i < choice->token_count; i++) {
        const ScoredToken *token = &choice->tokens[i];
        if (i > 0)
            buffer_append_byte(out, ',');
        begin_score(out, engine, token->chosen, choice->tokens_as_ids);
        buffer_append(out, STR(",\"top_logprobs\":["));
        for (int rank = 0; rank < token->top_count; rank++) {
            begin_score(out, engine, token->top[rank], choice->tokens_as_ids);
            buffer_append(out, rank + 1 < token->top_count ? STR("},") : STR("}"));
        }
        buffer_append(out, STR("]}"));
    }
    buffer_append(out, STR("]}"));
}

static const Dialect dialect = {
    .id_prefix = "chatcmpl",
    .object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .write_content = write_content,
    .write_logprobs = write_logprobs,
    .opening_content = "\"delta\":{\"role\":\"assistant\",\"content\":\"\"}",
    .one_prompt = true,
};

// Content that must have a form cannot hold the reasoning too.
static void read_rules(Call *call, bool has_form, ChatRules *rules, MessageStyle *style) {
    const Json *body = call->body;
    const int budget = (int)field_integer(call, body, "thinking_token_budget", -1, INT_MAX, -1);
    const bool include_reasoning = field_bool(call, body, "include_reasoning", true);
    *rules = (ChatRules){
        .split_reasoning =
            engine_info(call->engine)->splits_reasoning || !include_reasoning || has_form,
        .has_thinking_budget = budget >= 0,
        .thinking_budget = budget,
    };
    tools_read_choice(call, rules);
    *style = (MessageStyle){
        .reasoning_fields = include_reasoning ? call->service->model.reasoning_fields : 0,
        .splits_reasoning = rules->split_reasoning,
        .names_tool = rules->forced_tool.size > 0,
    };
}

Status chat_read_order(Call *call, ChatOrder *chat) {
    static const char *const unsupported[] = {"audio", "functions"};
    const Json *body = call->body;
    Order *order = &chat->order;
    TRY(openai_read_order(call, order));
    field_refuse_true(call, "echo");
    fields_refuse(call, unsupported, COUNT_OF(unsupported));
    const bool has_form = order->request.form.kind != ANSWER_FREE;
    read_rules(call, has_form, &chat->rules, &order->style);
    if (has_form && field_bool(call, body, "continue_final_message", false))
        return REJECT(call, "continue_final_message",
                      "structured output cannot continue a message; leave out one of the two");
    order->request.chat = &chat->rules;

    Request *request = &order->request;
    const char *limit =
        json_get(body, "max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
    request->max_tokens =
        (int)field_integer(call, body, limit, 1, INT_MAX, MAX_TOKENS_FILL_CONTEXT);
    request->logprobs = field_bool(call, body, "logprobs", false);
    request->top_logprobs = (int)field_integer(call, body, "top_logprobs", 0, MAX_TOP_LOGPROBS, 0);
    if (request->top_logprobs > 0 && !request->logprobs)
        return REJECT(call, "top_logprobs", "top_logprobs needs logprobs; set that to true");
    TRY(call_status(call));

    chat->prompt = (Prompt){0};
    TRY(prompt_from_messages(call, &chat->prompt.tokens));
    chat->prompt.tokens = openai_truncate(call, order, chat->prompt.tokens);
    request->images = &call->images;
    order->prompts = &chat->prompt;
    order->prompt_count = 1;
    return STATUS_OK;
}

Status route_chat_completions(Call *call) {
    ChatOrder chat;
    TRY(chat_read_order(call, &chat));
    return openai_answer(call, &chat.order, &dialect);
}
