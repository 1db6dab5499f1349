// Clients and templates spell messages differently. Each message is checked and written out again
// in the form that every template takes: content as one string, and arguments as an object.
#include "server/api/prompt.h"

#include "engine/base/sizes.h"

Status prompt_from_text(Call *call, Str text, Tokens *tokens) {
    const bool add_special_tokens = field_bool(call, call->body, "add_special_tokens", true);
    TRY(call_status(call));
    TokenList list = {0};
    Error error;
    const Status status = engine_tokenize(call->engine, text, add_special_tokens, &list, &error);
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

// Parts are joined with nothing between them, as the Qwen3.5 templates join them.
static Status join_parts(Buffer *text, const Json *parts, Error *error) {
    size_t index = 0;
    JSON_FOR_EACH (part, parts) {
        const Str type = json_string(json_get(part, "type"));
        if (type.size > 0 && !str_is(type, "text"))
            return FAIL(
                error, STATUS_UNSUPPORTED,
                "content[%zu] has the type \"%.40s\", which is not supported; send only text",
                index, type.data);
        const Json *piece = json_type(part) == JSON_STRING ? part : json_get(part, "text");
        if (json_type(piece) != JSON_STRING)
            return FAIL(error, STATUS_INVALID, "content[%zu].text must be a string", index);
        buffer_append(text, json_string(piece));
        index++;
    }
    return STATUS_OK;
}

static Status write_content(Buffer *out, const Json *content, Error *error) {
    const JsonType type = json_type(content);
    if (type != JSON_NULL && type != JSON_STRING && type != JSON_ARRAY)
        return FAIL(error, STATUS_INVALID, "content must be a string or a list of parts");
    Buffer joined = {0};
    const Status status = join_parts(&joined, content, error);
    buffer_append(out, STR(",\"content\":"));
    json_write_string(out, type == JSON_ARRAY ? buffer_str(&joined) : json_string(content));
    buffer_free(&joined);
    return status;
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

// Takes an object, the text of one, or nothing.
static bool write_arguments(Buffer *out, const Json *arguments) {
    Json *parsed = NULL;
    if (!arguments || json_type(arguments) == JSON_STRING) {
        const Str text = json_string(arguments);
        Error unused;
        json_parse(text.size > 0 ? text : STR("{}"), &parsed, &unused);
        arguments = parsed;
    }
    const bool valid = json_type(arguments) == JSON_OBJECT;
    json_write(out, arguments);
    json_free(&parsed);
    return valid;
}

static Status write_tool_calls(Buffer *out, const Json *calls, Error *error) {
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
        if (name.size == 0 || !write_arguments(out, json_get(function, "arguments")))
            return FAIL(error, STATUS_INVALID,
                        "tool_calls[%zu].function needs a name, and a JSON object as arguments",
                        index);
        buffer_append(out, json_next(tool_call) ? STR("}}") : STR("}}]"));
        index++;
    }
    return STATUS_OK;
}

static Status write_message(Buffer *out, const Json *message, Error *error) {
    const char *reasoning = json_get(message, "reasoning") ? "reasoning" : "reasoning_content";
    buffer_append_byte(out, '{');
    TRY(write_role(out, message, error));
    TRY(write_content(out, json_get(message, "content"), error));
    TRY(copy_string(out, message, reasoning, "reasoning_content", error));
    TRY(copy_string(out, message, "name", "name", error));
    TRY(copy_string(out, message, "tool_call_id", "tool_call_id", error));
    TRY(write_tool_calls(out, json_get(message, "tool_calls"), error));
    buffer_append_byte(out, '}');
    return STATUS_OK;
}

static Status write_messages(Call *call, Buffer *out) {
    const Json *messages = field_of_type(call, call->body, "messages", JSON_ARRAY);
    if (!json_first(messages))
        return REJECT(call, "messages", "messages must be a list of at least one message");
    size_t index = 0;
    JSON_FOR_EACH (message, messages) {
        buffer_append_byte(out, index == 0 ? '[' : ',');
        Error error;
        if (write_message(out, message, &error) != STATUS_OK)
            return REJECT(call, "messages", "messages[%zu].%s", index, error.message);
        index++;
    }
    buffer_append_byte(out, ']');
    return STATUS_OK;
}

static const Json *read_tools(Call *call) {
    const Json *tools = field_of_type(call, call->body, "tools", JSON_ARRAY);
    JSON_FOR_EACH (tool, tools)
        if (json_string(json_get(json_get(tool, "function"), "name")).size == 0)
            call_set_failure(call, 400, "tools", "each item of tools needs a function with a name");
    return json_first(tools) ? tools : NULL;
}

static Status render(Call *call, Str messages_json, Tokens *tokens) {
    static const char *const unsupported[] = {"add_special_tokens", "chat_template",
                                              "continue_final_message", "documents"};
    fields_refuse(call, unsupported, COUNT_OF(unsupported));
    Chat chat = {.tools = read_tools(call)};
    chat.template_kwargs = field_of_type(call, call->body, "chat_template_kwargs", JSON_OBJECT);
    chat.add_generation_prompt = field_bool(call, call->body, "add_generation_prompt", true);
    TRY(call_status(call));

    Json *messages;
    Error error;
    TRY(call_relay(call, "messages", json_parse(messages_json, &messages, &error), &error));
    chat.messages = messages;
    TokenList list = {0};
    const Status status = engine_tokenize_chat(call->engine, &chat, &list, &error);
    *tokens = tokens_keep(call, &list);
    json_free(&messages);
    return call_relay(call, "messages", status, &error);
}

Status prompt_from_messages(Call *call, Tokens *tokens) {
    Buffer json = {0};
    Status status = write_messages(call, &json);
    if (status == STATUS_OK)
        status = render(call, buffer_str(&json), tokens);
    buffer_free(&json);
    return status;
}
