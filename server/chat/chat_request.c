#include "server/chat/chat_request.h"

#include <limits.h>

#include "engine/base/sizes.h"
#include "server/api/prompt.h"
#include "server/chat/tool_results.h"
#include "server/chat/truncation.h"

void chat_read_variables(Call *call, Chat *chat) {
    const Json *body = call->body;
    FIELDS_REFUSE(call, "chat_template");
    field_of_type(call, body, "mm_processor_kwargs", JSON_OBJECT);
    const Json *documents = field_of_type(call, body, "documents", JSON_ARRAY);
    chat->documents = json_first(documents) ? documents : NULL;
    chat->template_kwargs = field_of_type(call, body, "chat_template_kwargs", JSON_OBJECT);
    chat->add_generation_prompt = true;
}

void chat_read_effort(Call *call, const Json *effort, Chat *chat) {
    static const char *const efforts[] = {"minimal", "low", "medium", "high", "xhigh", "max"};
    if (!effort)
        return;
    for (size_t i = 0; i < COUNT_OF(efforts); i++)
        if (str_is(json_string(effort), efforts[i]))
            chat->reasoning_effort = efforts[i];
    chat->thinking = chat->reasoning_effort ? THINKING_ON : THINKING_OFF;
    if (!chat->reasoning_effort && !str_is(json_string(effort), "none"))
        call_reject(call, "reasoning_effort",
                    "reasoning_effort must be none, minimal, low, medium, high, xhigh or max");
}

void chat_read_thinking_switch(Call *call, const Json *object, const char *name, Chat *chat) {
    if (json_get(object, name))
        chat->thinking = field_bool(call, object, name, true) ? THINKING_ON : THINKING_OFF;
}

void chat_read_thinking_budget(Call *call, const Json *object, const char *name,
                               ChatParams *params) {
    const int before = params->has_thinking_budget ? params->thinking_budget : -1;
    params->thinking_budget = (int)field_integer(call, object, name, -1, INT_MAX, before);
    params->has_thinking_budget = params->thinking_budget >= 0;
}

// The longest prompt that leaves the reply room: what it asks for, up to half of the context.
static size_t longest_prompt(const Call *call, const ChatRequest *request) {
    const int context = engine_info(call->engine)->max_model_len;
    const int wanted = request->completion.request.max_tokens;
    return context - (wanted > 0 ? MIN(wanted, context / 2) : CEIL_DIV(context, 8));
}

static Status tokenize(Call *call, ChatRequest *request, TokenList *tokens) {
    ChatBuilder *builder = &request->builder;
    builder_end_message(builder);
    TRY(call_status(call));
    if (builder->count == 0)
        return REJECT(call, builder->field, "%s must be a list of at least one message",
                      builder->field);
    if (builder->broken_calls > 0)
        log_warning("%zu replayed tool calls have arguments that are not a JSON object; the model "
                    "sees them without arguments",
                    builder->broken_calls);
    tool_results_order(builder);
    TRY(call_status(call));
    Chat chat = request->chat;
    chat.messages = builder->messages;
    chat.message_count = builder->count;
    TRY(prompt_append_chat(call, &chat, builder->field, tokens));
    if (request->drops_messages && tokens->count > longest_prompt(call, request))
        TRY(truncate_chat(builder, &chat, longest_prompt(call, request), tokens));

    ImageList shown = image_list_of_chat(&chat); // which may have moved, or been dropped
    shown.seconds = call->images.seconds;
    image_list_free(&call->images);
    call->images = shown;
    return STATUS_OK;
}

Status chat_request_tokenize(ChatRequest *request) {
    Call *call = request->builder.call;
    TokenList tokens = {0};
    const Status status = tokenize(call, request, &tokens);
    request->prompt.tokens = tokens_keep(call, &tokens);
    builder_free(&request->builder);
    return status;
}

Status chat_request_prepare(ChatRequest *request) {
    Call *call = request->builder.call;
    CompletionRequest *completion = &request->completion;
    ChatParams *params = &request->params;
    const bool has_form = completion->request.form.kind != ANSWER_FREE;
    request->hides_reasoning =
        !field_bool(call, call->body, "include_reasoning", !request->hides_reasoning);
    // Content that must have a form cannot hold the reasoning too.
    params->split_reasoning |=
        engine_info(call->engine)->splits_reasoning || request->hides_reasoning || has_form;
    params->continues_message = request->chat.continue_final_message;
    tool_choice_apply(call, &request->tool_choice, request->chat.tools, params);
    if (has_form && params->continues_message)
        call_reject(call, "continue_final_message",
                    "structured output cannot continue a message; leave out one of the two");

    TRY(chat_request_tokenize(request));
    request->prompt.tokens = completion_truncate(call, completion, request->prompt.tokens);
    completion->request.chat = params;
    completion->request.images = &call->images;
    completion->prompts = &request->prompt;
    completion->prompt_count = 1;
    return STATUS_OK;
}
