// POST /v1/chat/completions
#include "server/api/chat_completions.h"

#include <limits.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "server/api/prompt.h"
#include "server/api/routes.h"
#include "server/api/tools.h"

static void write_content(Buffer *out, const Choice *choice, bool streamed) {
    chat_message_write(out, &choice->message, buffer_str(&choice->text), streamed);
}

static void write_logprobs(Buffer *out, const Engine *engine, Choice *choice) {
    buffer_append(out, STR("{\"content\":["));
    for (size_t i = 0; i < choice->token_count; i++) {
        const ScoredToken *token = &choice->tokens[i];
        buffer_append(out, i > 0 ? STR(",") : STR(""));
        openai_write_score(out, engine, token->chosen, token->top, token->top_count,
                           choice->tokens_as_ids);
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
static void read_params(Call *call, bool has_form, ChatParams *params, MessageStyle *style) {
    const Json *body = call->body;
    const Json *reasoning = json_get(body, "reasoning");
    int64_t budget = field_integer(call, body, "thinking_budget", -1, INT_MAX, -1);
    budget = field_integer(call, json_get(body, "thinking"), "budget_tokens", -1, INT_MAX, budget);
    budget = field_integer(call, reasoning, "max_tokens", -1, INT_MAX, budget);
    budget = field_integer(call, body, "thinking_token_budget", -1, INT_MAX, budget);
    const bool include_reasoning =
        field_bool(call, body, "include_reasoning", !field_bool(call, reasoning, "exclude", false));
    *params = (ChatParams){
        .split_reasoning =
            engine_info(call->engine)->splits_reasoning || !include_reasoning || has_form,
        .has_thinking_budget = budget >= 0,
        .thinking_budget = (int)budget,
    };
    tools_read_choice(call, params);
    *style = (MessageStyle){
        .reasoning_fields = include_reasoning ? call->service->model.reasoning_fields : 0,
        .splits_reasoning = params->split_reasoning,
        .names_tool = params->forced_tool.size > 0,
    };
}

// The longest prompt that leaves the reply room: what it asks for, up to half of the context.
static size_t longest_prompt(const Call *call, const ChatOrder *chat) {
    const int context = engine_info(call->engine)->max_model_len;
    const int wanted = chat->order.request.max_tokens;
    if (!chat->drops_messages)
        return SIZE_MAX;
    return context - (wanted > 0 ? MIN(wanted, context / 2) : CEIL_DIV(context, 8));
}

// As in vLLM, it is the last message if that is the assistant's. A copy, as messages are freed.
static Str read_echo(Call *call) {
    const Json *last = json_first(json_get(call->body, "messages"));
    while (json_next(last))
        last = json_next(last);
    if (!field_bool(call, call->body, "echo", false) ||
        !str_is(json_string(json_get(last, "role")), "assistant"))
        return STR("");
    const Json *content = json_get(last, "content");
    Buffer text = {0};
    buffer_append(&text, json_string(content));
    JSON_FOR_EACH (part, content)
        buffer_append(&text, json_string(json_get(part, "text")));
    const Str kept = {memcpy(arena_alloc(&call->arena, text.size, 1), text.data, text.size),
                      text.size};
    buffer_free(&text);
    return kept;
}

Status chat_read_order(Call *call, ChatOrder *chat) {
    static const char *const unsupported[] = {"audio", "functions"};
    const Json *body = call->body;
    Order *order = &chat->order;
    TRY(openai_read_order(call, order));
    fields_refuse(call, unsupported, COUNT_OF(unsupported));
    if (json_get(body, "web_search_options")) // even an empty one asks for a search
        return REJECT(call, "web_search_options",
                      "web_search_options is not supported; leave it out");
    JSON_FOR_EACH (modality, json_get(body, "modalities"))
        if (!str_is(json_string(modality), "text"))
            return REJECT(call, "modalities", "modalities can hold only text; leave it out");
    const bool has_form = order->request.form.kind != ANSWER_FREE;
    read_params(call, has_form, &chat->params, &order->style);
    chat->params.continues_message = field_bool(call, body, "continue_final_message", false);
    if (has_form && chat->params.continues_message)
        return REJECT(call, "continue_final_message",
                      "structured output cannot continue a message; leave out one of the two");
    order->request.chat = &chat->params;

    Request *request = &order->request;
    const char *limit =
        json_get(body, "max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
    // llama.cpp's name for it. llama.vim warms the cache with 0, for which one token will do.
    const int n_predict = (int)field_integer(call, body, "n_predict", MAX_TOKENS_FILL_CONTEXT,
                                             INT_MAX, MAX_TOKENS_FILL_CONTEXT);
    request->max_tokens =
        (int)field_integer(call, body, limit, 1, INT_MAX, n_predict == 0 ? 1 : n_predict);
    request->logprobs = field_bool(call, body, "logprobs", false);
    request->top_logprobs = openai_read_top_count(call, "top_logprobs", 0);
    openai_read_logprob_tokens(call, request);
    if (request->top_logprobs > 0 && !request->logprobs)
        return REJECT(call, "top_logprobs", "top_logprobs needs logprobs; set that to true");
    chat->prompt = (Prompt){.echo = read_echo(call)};
    TRY(call_status(call));

    TRY(prompt_from_messages(call, longest_prompt(call, chat), &chat->prompt.tokens));
    TRY(tools_keep_allowed(call));
    chat->prompt.tokens = openai_truncate(call, order, chat->prompt.tokens);
    request->images = &call->images;
    order->prompts = &chat->prompt;
    order->prompt_count = 1;
    return STATUS_OK;
}

Status route_chat_completions(Call *call) {
    ChatOrder chat = {0};
    TRY(chat_read_order(call, &chat));
    return openai_answer(call, &chat.order, &dialect);
}
