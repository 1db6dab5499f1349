// Clients and templates spell messages differently. Each message is checked and written out again
// in the form that every template takes: content as content.h says, and arguments as an object.
#include "server/api/prompt.h"

#include <pthread.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/api/content.h"
#include "server/api/tools.h"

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

Status prompt_from_text(Call *call, Str text, Tokens *tokens) {
    const bool add_special_tokens = field_bool(call, call->body, "add_special_tokens", true);
    TRY(call_status(call));
    TokenList list = {0};
    Error error;
    begin_tokenizing(call);
    const Status status = engine_tokenize(call->engine, text, add_special_tokens, &list, &error);
    end_tokenizing(call);
    *tokens = tokens_keep(call, &list);
    return call_relay(call, "prompt", status, &error);
}

// In what follows, an error starts with the path of the member at fault inside its message.

static Status write_role(Buffer *out, const Json *message, Error *error) {
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    Str role = json_string(json_get(message, "role"));
    if (str_is(role, "developer"))
        role = STR("system");
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (str_is(role, roles[i])) {
            buffer_printf(out, "\"role\":\"%s\"", roles[i]);
            return STATUS_OK;
        }
    }
    return FAIL(error, STATUS_INVALID, "role must be system, developer, user, assistant or tool");
}

// Copies the string `name`, if the message has it, under the name `new_name`.
static Status copy_string(Buffer *out, const Json *message, const char *name, const char *new_name,
                          Error *error) {
    const Json *value = json_get(message, name);
    if (!value)
        return STATUS_OK;
    if (json_type(value) != JSON_STRING)
        return FAIL(error, STATUS_INVALID, "%s must be a string", name);
    buffer_printf(out, ",\"%s\":", new_name);
    json_write(out, value);
    return STATUS_OK;
}

// Takes an object, the text of one, or nothing. Other text is most likely from a call that the
// token limit cut off. The client will replay it for ever, so it must not fail the request.
static bool write_arguments(Buffer *out, const Json *arguments, size_t *broken) {
    if (arguments && json_type(arguments) != JSON_STRING) {
        json_write(out, arguments);
        return json_type(arguments) == JSON_OBJECT;
    }
    const Str text = str_trim(json_string(arguments));
    Json *parsed;
    Error unused;
    if (json_parse(text, &parsed, &unused) == STATUS_OK && json_type(parsed) == JSON_OBJECT) {
        buffer_append(out, utf8_skip_bom(text));
    } else {
        buffer_append(out, STR("{}"));
        *broken += text.size > 0;
    }
    json_free(&parsed);
    return true;
}

static Status write_tool_calls(Buffer *out, const Json *calls, size_t *broken, Error *error) {
    if (calls && json_type(calls) != JSON_ARRAY)
        return FAIL(error, STATUS_INVALID, "tool_calls must be a list");
    size_t index = 0;
    JSON_FOR_EACH (tool_call, calls) {
        const Json *function = json_get(tool_call, "function");
        const Str name = json_string(json_get(function, "name"));
        buffer_append(out, index == 0 ? STR(",\"tool_calls\":[") : STR(","));
        buffer_append(out, STR("{\"type\":\"function\",\"id\":"));
        json_write_string(out, json_string(json_get(tool_call, "id")));
        buffer_append(out, STR(",\"function\":{\"name\":"));
        json_write_string(out, name);
        buffer_append(out, STR(",\"arguments\":"));
        if (name.size == 0 || !write_arguments(out, json_get(function, "arguments"), broken))
            return FAIL(error, STATUS_INVALID,
                        "tool_calls[%zu].function needs a name, and a JSON object as arguments",
                        index);
        buffer_append(out, json_next(tool_call) ? STR("}}") : STR("}}]"));
        index++;
    }
    return STATUS_OK;
}

static Status write_message(Call *call, Buffer *out, const Json *message, size_t *broken,
                            Error *error) {
    const Json *newer = json_get(message, "reasoning");
    const bool is_blank = json_type(newer) == JSON_STRING && json_string(newer).size == 0;
    const char *reasoning = newer && !is_blank ? "reasoning" : "reasoning_content";
    buffer_append_byte(out, '{');
    TRY(write_role(out, message, error));
    TRY(content_write(call, message, out, error));
    TRY(copy_string(out, message, reasoning, "reasoning_content", error));
    TRY(copy_string(out, message, "name", "name", error));
    TRY(copy_string(out, message, "tool_call_id", "tool_call_id", error));
    TRY(write_tool_calls(out, json_get(message, "tool_calls"), broken, error));
    buffer_append_byte(out, '}');
    return STATUS_OK;
}

static Status write_messages(Call *call, Buffer *out) {
    const Json *messages = field_of_type(call, call->body, "messages", JSON_ARRAY);
    if (!json_first(messages))
        return REJECT(call, "messages", "messages must be a list of at least one message");
    size_t index = 0, broken = 0;
    JSON_FOR_EACH (message, messages) {
        buffer_append_byte(out, index == 0 ? '[' : ',');
        Error error;
        const Status status = write_message(call, out, message, &broken, &error);
        if (status != STATUS_OK)
            return CALL_FAIL(call, status == STATUS_BUSY ? 503 : 400, "messages",
                             "messages[%zu].%s", index, error.message);
        index++;
    }
    buffer_append_byte(out, ']');
    if (broken > 0)
        log_warning("%zu replayed tool calls have arguments that are not a JSON object; the model "
                    "sees them without arguments",
                    broken);
    return STATUS_OK;
}

static void read_thinking(Call *call, Chat *chat) {
    static const char *const efforts[] = {"minimal", "low", "medium", "high", "xhigh", "max"};
    const Json *effort = json_get(call->body, "reasoning_effort");
    for (size_t i = 0; i < COUNT_OF(efforts); i++)
        if (str_is(json_string(effort), efforts[i]))
            chat->reasoning_effort = efforts[i];
    if (effort)
        chat->thinking = chat->reasoning_effort ? THINKING_ON : THINKING_OFF;
    if (chat->thinking == THINKING_OFF && !str_is(json_string(effort), "none"))
        call_set_failure(call, 400, "reasoning_effort",
                         "reasoning_effort must be none, minimal, low, medium, high, xhigh or max");
    if (json_get(call->body, "enable_thinking"))
        chat->thinking =
            field_bool(call, call->body, "enable_thinking", true) ? THINKING_ON : THINKING_OFF;
}

static Status read_settings(Call *call, Chat *chat) {
    static const char *const unsupported[] = {"chat_template", "documents"};
    const Json *body = call->body;
    field_refuse_true(call, "add_special_tokens");
    fields_refuse(call, unsupported, COUNT_OF(unsupported));
    read_thinking(call, chat);
    field_of_type(call, body, "mm_processor_kwargs", JSON_OBJECT);
    chat->template_kwargs = field_of_type(call, body, "chat_template_kwargs", JSON_OBJECT);
    chat->continue_final_message = field_bool(call, body, "continue_final_message", false);
    chat->add_generation_prompt =
        field_bool(call, body, "add_generation_prompt", !chat->continue_final_message);
    if (chat->continue_final_message && chat->add_generation_prompt)
        return REJECT(call, "continue_final_message",
                      "continue_final_message and add_generation_prompt are both true; choose one");
    return call_status(call);
}

// Has `write` spell the field `param` anew, and parses that. NULL if it writes nothing.
static Status respell(Call *call, const char *param, Status (*write)(Call *, Buffer *),
                      Json **value) {
    Buffer json = {0};
    Error error;
    Status status = write(call, &json);
    if (status == STATUS_OK && json.size > 0)
        status = call_relay(call, param, json_parse(buffer_str(&json), value, &error), &error);
    buffer_free(&json);
    return status;
}

Status prompt_from_messages(Call *call, Tokens *tokens) {
    Chat chat = {0};
    TRY(read_settings(call, &chat));
    Json *messages = NULL, *tools = NULL;
    Status status = respell(call, "messages", write_messages, &messages);
    if (status == STATUS_OK)
        status = respell(call, "tools", tools_write, &tools);
    if (status == STATUS_OK) {
        chat.messages = messages;
        chat.images = &call->images;
        chat.tools = tools;
        TokenList list = {0};
        Error error;
        begin_tokenizing(call);
        status = engine_tokenize_chat(call->engine, &chat, &list, &error);
        end_tokenizing(call);
        status = call_relay(call, "messages", status, &error);
        *tokens = tokens_keep(call, &list);
    }
    json_free(&messages);
    json_free(&tools);
    return status;
}
