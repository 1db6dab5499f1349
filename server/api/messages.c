#include "server/api/messages.h"

#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "server/api/content.h"
#include "server/api/tool_results.h"

enum {
    MAX_ROLE_BYTES = 64,
    LABEL_BYTES = 256, // of the name, and of the arguments, by which a late result names its call
};

// In what follows, an error starts with the path of the member at fault inside its message.

static bool is_one_line(Str text) {
    for (size_t i = 0; i < text.size; i++)
        if ((uint8_t)text.data[i] < ' ')
            return false;
    return true;
}

static Status write_role(Buffer *out, const Json *message, Role *role, Error *error) {
    static const char *const names[] = {[ROLE_SYSTEM] = "system",
                                        [ROLE_USER] = "user",
                                        [ROLE_ASSISTANT] = "assistant",
                                        [ROLE_TOOL] = "tool"};
    Str name = json_string(json_get(message, "role"));
    name = str_is(name, "developer")  ? STR("system")
           : str_is(name, "function") ? STR("tool")
                                      : name;
    if (name.size == 0 || name.size > MAX_ROLE_BYTES || !is_one_line(name))
        return FAIL(error, STATUS_INVALID,
                    "role must be system, developer, user, assistant, tool, or one of the chat "
                    "template's own");
    *role = ROLE_SYSTEM;
    while (*role < ROLE_OTHER && !str_is(name, names[*role]))
        ++*role;
    buffer_append(out, STR("\"role\":"));
    json_write_string(out, name);
    return STATUS_OK;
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

static bool write_call(Buffer *out, const Json *id, const Json *function, size_t *broken) {
    const Str name = json_string(json_get(function, "name"));
    buffer_append(out, STR("{\"type\":\"function\",\"id\":"));
    json_write_string(out, json_string(id));
    buffer_append(out, STR(",\"function\":{\"name\":"));
    json_write_string(out, name);
    buffer_append(out, STR(",\"arguments\":"));
    const bool is_whole =
        name.size > 0 && write_arguments(out, json_get(function, "arguments"), broken);
    buffer_append(out, STR("}}"));
    return is_whole;
}

// "function_call" is OpenAI's older form of one call.
static Status write_calls(Buffer *out, const Json *message, size_t *broken, Error *error) {
    const Json *calls = json_get(message, "tool_calls"), *only = json_get(message, "function_call");
    if (calls && json_type(calls) != JSON_ARRAY)
        return FAIL(error, STATUS_INVALID, "tool_calls must be a list");
    if (!json_first(calls) && !json_first(only))
        return STATUS_OK;
    buffer_append(out, STR(",\"tool_calls\":["));
    if (!json_first(calls) && !write_call(out, NULL, only, broken))
        return FAIL(error, STATUS_INVALID,
                    "function_call needs a name, and a JSON object as arguments");
    size_t index = 0;
    JSON_FOR_EACH (call, calls) {
        buffer_append(out, index > 0 ? STR(",") : STR(""));
        if (!write_call(out, json_get(call, "id"), json_get(call, "function"), broken))
            return FAIL(error, STATUS_INVALID,
                        "tool_calls[%zu].function needs a name, and a JSON object as arguments",
                        index);
        index++;
    }
    buffer_append_byte(out, ']');
    return STATUS_OK;
}

// Of the ways in which a message can hold its reasoning, the first that has any counts.
static Status write_reasoning(Buffer *out, const Json *message, Str in_parts, Error *error) {
    const Json *newer = json_get(message, "reasoning");
    const bool is_blank = json_type(newer) == JSON_STRING && json_string(newer).size == 0;
    const char *name = newer && !is_blank ? "reasoning" : "reasoning_content";
    if (in_parts.size == 0 || json_string(json_get(message, name)).size > 0)
        return copy_string(out, message, name, "reasoning_content", error);
    buffer_append(out, STR(",\"reasoning_content\":"));
    json_write_string(out, in_parts);
    return STATUS_OK;
}

static void write_label(Buffer *label, const Json *call) {
    const Json *function = json_get(call, "function"), *arguments = json_get(function, "arguments");
    const Str text = json_string(arguments);
    buffer_printf(label, "[result of the earlier call %.*s %.*s%s]\n", LABEL_BYTES,
                  json_string(json_get(function, "name")).data, LABEL_BYTES, text.data,
                  text.size > LABEL_BYTES ? "..." : "");
}

static Status write_message(Call *call, Buffer *out, OrderedMessage item, Role *role,
                            size_t *broken, Error *error) {
    const Json *message = item.message;
    if (!message) {
        *role = ROLE_TOOL;
        buffer_append(out, STR("\"role\":\"tool\",\"content\":\"[no result]\""));
        return copy_string(out, item.call, "id", "tool_call_id", error);
    }
    TRY(write_role(out, message, role, error));
    Buffer label = {0}, reasoning = {0};
    if (item.call)
        write_label(&label, item.call);
    Status status = mem_claim(12 * label.size, error); // escaped, and in two copies
    if (status == STATUS_OK)
        status = content_write(call, message, buffer_str(&label), out, &reasoning, error);
    if (status == STATUS_OK)
        status = write_reasoning(out, message, buffer_str(&reasoning), error);
    buffer_free(&label);
    buffer_free(&reasoning);
    TRY(status);
    TRY(copy_string(out, message, "name", "name", error));
    TRY(copy_string(out, message, "tool_call_id", "tool_call_id", error));
    return write_calls(out, message, broken, error);
}

static Status write_messages(Call *call, OrderedMessages ordered, Messages *messages) {
    Buffer *out = &messages->json;
    size_t broken = 0;
    messages->items = mem_alloc(ordered.count, sizeof *messages->items);
    for (size_t i = 0; i < ordered.count; i++) {
        MessageExtent *extent = &messages->items[messages->count++];
        *extent = (MessageExtent){.begin = out->size, .first_image = call->images.count};
        buffer_append_byte(out, '{');
        Error error;
        const Status status =
            write_message(call, out, ordered.items[i], &extent->role, &broken, &error);
        if (status != STATUS_OK)
            return CALL_FAIL(call, status == STATUS_BUSY ? 503 : 400, "messages",
                             "messages[%zu].%s", ordered.items[i].index, error.message);
        buffer_append(out, STR("},"));
        extent->end = out->size;
        extent->end_image = call->images.count;
    }
    if (broken > 0)
        log_warning("%zu replayed tool calls have arguments that are not a JSON object; the model "
                    "sees them without arguments",
                    broken);
    return STATUS_OK;
}

Status messages_read(Call *call, Messages *messages) {
    const Json *list = field_of_type(call, call->body, "messages", JSON_ARRAY);
    if (!json_first(list))
        return REJECT(call, "messages", "messages must be a list of at least one message");
    TRY(call_claim(call, json_bytes(list))); // more than the lists of its messages and calls take
    OrderedMessages ordered = tool_results_order(list);
    const Status status = write_messages(call, ordered, messages);
    free(ordered.items);
    return status;
}

void messages_free(Messages *messages) {
    buffer_free(&messages->json);
    free(messages->items);
    *messages = (Messages){0};
}
