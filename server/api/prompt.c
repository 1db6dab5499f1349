#include "server/api/prompt.h"

#include <pthread.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "server/api/tools.h"
#include "server/api/truncation.h"

// Tokenizing takes up to 40 bytes for each byte of text, so the largest bodies take turns.
static pthread_mutex_t large_body_turn = PTHREAD_MUTEX_INITIALIZER;

static void begin_tokenizing(const Call *call) {
    if (call->body_bytes > LARGE_BODY_BYTES)
        pthread_mutex_lock(&large_body_turn);
}

static void end_tokenizing(const Call *call) {
    if (call->body_bytes > LARGE_BODY_BYTES)
        pthread_mutex_unlock(&large_body_turn);
}

Status prompt_append_text(Call *call, Str text, const char *name, TextOptions options,
                          TokenList *tokens) {
    Error error;
    begin_tokenizing(call);
    const Status status = (options.is_plain ? engine_tokenize_plain : engine_tokenize)(
        call->engine, text, options.add_special_tokens, tokens, &error);
    end_tokenizing(call);
    return call_relay(call, name, status, &error);
}

Status prompt_spell(Call *call, Tokens tokens, const char *name, Str *text) {
    Buffer spelling = {0};
    Error error;
    const Status status =
        engine_detokenize(call->engine, tokens.ids, tokens.count, false, &spelling, &error);
    char *kept = arena_alloc(&call->arena, spelling.size, 1);
    *text = (Str){memcpy(kept, buffer_str(&spelling).data, spelling.size), spelling.size};
    buffer_free(&spelling);
    return call_relay(call, name, status, &error);
}

Status prompt_from_text(Call *call, Str text, Tokens *tokens) {
    const bool add_special_tokens = field_bool(call, call->body, "add_special_tokens", true);
    TRY(call_status(call));
    TokenList list = {0};
    const Status status = prompt_append_text(
        call, text, "prompt", (TextOptions){.add_special_tokens = add_special_tokens}, &list);
    *tokens = tokens_keep(call, &list);
    return status;
}

static void read_thinking(Call *call, Chat *chat) {
    static const char *const efforts[] = {"minimal", "low", "medium", "high", "xhigh", "max"};
    const Json *reasoning = json_get(call->body, "reasoning");
    const Json *effort = json_get(call->body, "reasoning_effort");
    effort = effort ? effort : json_get(reasoning, "effort");
    for (size_t i = 0; i < COUNT_OF(efforts); i++)
        if (str_is(json_string(effort), efforts[i]))
            chat->reasoning_effort = efforts[i];
    if (effort)
        chat->thinking = chat->reasoning_effort ? THINKING_ON : THINKING_OFF;
    if (chat->thinking == THINKING_OFF && !str_is(json_string(effort), "none"))
        call_set_failure(call, 400, "reasoning_effort",
                         "reasoning_effort must be none, minimal, low, medium, high, xhigh or max");
    const Str type = json_string(json_get(json_get(call->body, "thinking"), "type"));
    if (type.size > 0)
        chat->thinking = str_is(type, "disabled") ? THINKING_OFF : THINKING_ON;
    if (json_get(reasoning, "enabled"))
        chat->thinking = field_bool(call, reasoning, "enabled", true) ? THINKING_ON : THINKING_OFF;
    if (json_get(call->body, "enable_thinking"))
        chat->thinking =
            field_bool(call, call->body, "enable_thinking", true) ? THINKING_ON : THINKING_OFF;
}

static Status read_settings(Call *call, Chat *chat) {
    static const char *const unsupported[] = {"chat_template"};
    const Json *body = call->body;
    fields_refuse(call, unsupported, COUNT_OF(unsupported));
    read_thinking(call, chat);
    field_of_type(call, body, "mm_processor_kwargs", JSON_OBJECT);
    const Json *documents = field_of_type(call, body, "documents", JSON_ARRAY);
    chat->documents = json_first(documents) ? documents : NULL;
    chat->add_special_tokens = field_bool(call, body, "add_special_tokens", false);
    chat->template_kwargs = field_of_type(call, body, "chat_template_kwargs", JSON_OBJECT);
    chat->continue_final_message = field_bool(call, body, "continue_final_message", false);
    chat->add_generation_prompt =
        field_bool(call, body, "add_generation_prompt", !chat->continue_final_message);
    if (chat->continue_final_message && chat->add_generation_prompt)
        return REJECT(call, "continue_final_message",
                      "continue_final_message and add_generation_prompt are both true; choose one");
    return call_status(call);
}

static Status read_tools(Call *call, Json **tools) {
    Buffer json = {0};
    Error error;
    Status status = tools_write(call, &json);
    if (status == STATUS_OK && json.size > 0)
        status = call_relay(call, "tools", json_parse(buffer_str(&json), tools, &error), &error);
    buffer_free(&json);
    return status;
}

// Replaces `tokens` with those of the messages that the cut leaves.
static Status tokenize(Call *call, Chat chat, const Messages *messages, size_t cut,
                       TokenList *tokens) {
    Buffer json = {0};
    ImageList images = truncation_apply(messages, &call->images, cut, &json);
    Json *list;
    Error error;
    begin_tokenizing(call);
    Status status = json_parse(buffer_str(&json), &list, &error);
    buffer_free(&json);
    chat.messages = list;
    chat.images = &images;
    tokens->count = 0;
    if (status == STATUS_OK)
        status = engine_tokenize_chat(call->engine, &chat, tokens, &error);
    end_tokenizing(call);
    json_free(&list);
    image_list_free(&images);
    return call_relay(call, "messages", status, &error);
}

// Takes the first cut that leaves no more than `most` tokens, or else the last.
static Status drop_messages(Call *call, Chat chat, const Messages *messages, size_t most,
                            TokenList *tokens) {
    size_t count;
    size_t *cuts = truncation_list_cuts(messages, &call->images,
                                        engine_info(call->engine)->max_model_len, &count);
    size_t low = 0, high = count > 0 ? count - 1 : 0;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (tokenize(call, chat, messages, cuts[middle], tokens) != STATUS_OK)
            break;
        if (tokens->count > most)
            low = middle + 1;
        else
            high = middle;
    }
    const size_t cut = count > 0 ? cuts[low] : 0;
    free(cuts);
    TRY(call_status(call));
    TRY(tokenize(call, chat, messages, cut, tokens));
    ImageList kept = truncation_apply(messages, &call->images, cut, NULL);
    image_list_free(&call->images);
    call->images = kept;
    return STATUS_OK;
}

Status prompt_from_messages(Call *call, size_t most, Tokens *tokens) {
    Chat chat = {0};
    TRY(read_settings(call, &chat));
    Messages messages = {0};
    Json *tools = NULL;
    TokenList list = {0};
    Status status = messages_read(call, &messages);
    if (status == STATUS_OK)
        status = read_tools(call, &tools);
    chat.tools = tools;
    if (status == STATUS_OK)
        status = tokenize(call, chat, &messages, 0, &list);
    if (status == STATUS_OK && list.count > most)
        status = drop_messages(call, chat, &messages, most, &list);
    *tokens = tokens_keep(call, &list);
    messages_free(&messages);
    json_free(&tools);
    return status;
}
