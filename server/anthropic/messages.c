// Reads "system" and "messages".
#include "engine/base/sizes.h"
#include "server/anthropic/request.h"
#include "server/chat/content.h"
#include "server/chat/text_file.h"

// Claude Code begins its system text with this line, which changes with every request. It would
// keep all that follows out of the prefix cache.
#define BILLING_HEADER STR("x-anthropic-billing-header:")

static Str text_in(Call *call, const Json *block, const char *member) {
    if (json_type(json_get(block, member)) != JSON_STRING)
        call_reject(call, "messages", "a block needs a string as its %s", member);
    return json_get_string(block, member);
}

static void add_image(ChatBuilder *builder, const Json *source, size_t index) {
    Call *call = builder->call;
    AUTO(buffer_free) Buffer url = {0};
    if (has_type(source, "base64")) {
        buffer_printf(&url, "data:%.64s;base64,", text_in(call, source, "media_type").data);
        buffer_append(&url, text_in(call, source, "data"));
    } else if (has_type(source, "url")) {
        buffer_append(&url, text_in(call, source, "url"));
    } else {
        call_reject(call, "messages", "an image's source must have the type base64 or url");
    }
    content_add_image(builder, buffer_str(&url), index);
}

static void add_line(ChatBuilder *builder, Str text) {
    builder_add_text(builder, text);
    builder_add_text(builder, STR("\n"));
}

// `index` is that of the message's block which is this one, or holds it.
static void add_part(ChatBuilder *builder, const Json *block, size_t index, bool is_in_result);

static void add_headings(ChatBuilder *builder, const Json *block) {
    static const char *const headings[] = {"title", "source", "context"};
    for (size_t i = 0; i < COUNT_OF(headings); i++)
        if (json_get_string(block, headings[i]).size > 0)
            add_line(builder, json_get_string(block, headings[i]));
}

static void add_encoded_document(ChatBuilder *builder, const Json *block, bool is_in_result) {
    Call *call = builder->call;
    const Str title = json_get_string(block, "title");
    AUTO(buffer_free) Buffer text = {0};
    Error error;
    if (text_file_read(text_in(call, json_get(block, "source"), "data"), &text, &error) ==
        STATUS_OK) {
        add_headings(builder, block);
        builder_add_text(builder, buffer_str(&text));
    } else if (is_in_result) {
        builder_add_omission(builder, STR("document"));
    } else {
        call_reject(call, "messages", "the document %s%.200s%s%s", title.size > 0 ? "\"" : "",
                    title.data, title.size > 0 ? "\" " : "", error.message);
    }
}

// A document of text, or a search result.
static void add_source(ChatBuilder *builder, const Json *block, const Json *body, size_t index) {
    add_headings(builder, block);
    builder_add_text(builder, json_string(body));
    JSON_FOR_EACH (part, body) {
        add_part(builder, part, index, true);
        builder_add_text(builder, STR("\n"));
    }
}

static void add_part(ChatBuilder *builder, const Json *block, size_t index, bool is_in_result) {
    Call *call = builder->call;
    const Str type = json_get_string(block, "type");
    const Json *source = json_get(block, "source");
    if (str_is(type, "text"))
        builder_add_text(builder, text_in(call, block, "text"));
    else if (str_is(type, "image"))
        add_image(builder, source, index);
    else if (str_is(type, "document") && has_type(source, "text"))
        add_source(builder, block, field_of_type(call, source, "data", JSON_STRING), index);
    else if (str_is(type, "document") && has_type(source, "content"))
        add_source(builder, block, json_get(source, "content"), index);
    else if (str_is(type, "document") && has_type(source, "base64"))
        add_encoded_document(builder, block, is_in_result);
    else if (str_is(type, "search_result"))
        add_source(builder, block, json_get(block, "content"), index);
    else if (is_in_result && str_is(type, "tool_reference"))
        add_line(builder, text_in(call, block, "tool_name"));
    else if (is_in_result && type.size > 0)
        builder_add_omission(builder, type);
    else
        call_reject(call, "messages",
                    "a block of the type \"%.40s\" is not supported here; send its text, or an "
                    "image",
                    type.data);
}

// The blocks, or NULL if the content is a string, which is added as text.
static const Json *open_content(ChatBuilder *builder, const Json *content) {
    if (json_type(content) == JSON_ARRAY)
        return content;
    if (content && json_type(content) != JSON_STRING)
        call_reject(builder->call, "messages", "content must be a string or a list of blocks");
    builder_add_text(builder, json_string(content));
    return NULL;
}

static void add_system_text(ChatBuilder *builder, Str text) {
    if (str_starts_with(text, BILLING_HEADER)) {
        const size_t end = str_find(text, STR("\n"));
        text = end == STR_NOT_FOUND ? STR("") : str_rest(text, end + 1);
    }
    if (text.size == 0)
        return;
    builder_speak(builder, MESSAGE_SYSTEM);
    if (builder->has_content)
        builder_add_text(builder, STR("\n\n"));
    builder_add_text(builder, text);
}

static void add_system(ChatBuilder *builder, const Json *system) {
    if (json_type(system) == JSON_ARRAY)
        JSON_FOR_EACH (block, system)
            add_system_text(builder, text_in(builder->call, block, "text"));
    else if (system && json_type(system) != JSON_STRING)
        call_reject(builder->call, "system", "system must be a string or a list of text blocks");
    else
        add_system_text(builder, json_string(system));
}

static void add_result(ChatBuilder *builder, const Json *result, size_t index) {
    builder_speak(builder, MESSAGE_TOOL);
    if (json_is_true(json_get(result, "is_error")))
        builder_add_text(builder, STR("Error: "));
    JSON_FOR_EACH (block, open_content(builder, json_get(result, "content")))
        add_part(builder, block, index, true);
    builder->message.tool_call_id = builder_read_optional(builder, result, "tool_use_id");
    builder_end_message(builder);
}

static void add_call(ChatBuilder *builder, const Json *block, size_t index) {
    const Json *input = field_of_type(builder->call, block, "input", JSON_OBJECT);
    const Str name = text_in(builder->call, block, "name");
    if (name.size == 0)
        BUILDER_FAIL(builder, "content[%zu].name is empty; each call of a tool needs one", index);
    builder_add_call(builder,
                     (MessageToolCall){json_get_string(block, "id"), name, .arguments = input});
}

static void add_turn(ChatBuilder *builder, const Json *content, bool is_assistant) {
    const MessageRole role = is_assistant ? MESSAGE_ASSISTANT : MESSAGE_USER;
    // As in Anthropic's API, messages of one role in a row are one turn.
    if (json_type(content) != JSON_ARRAY || !json_first(content))
        builder_speak(builder, role);
    if (builder->has_content && builder->message.role == role)
        builder_add_text(builder, STR("\n\n"));
    size_t index = 0;
    for (const Json *block = json_first(open_content(builder, content)); block;
         block = json_next(block), index++) {
        const Str type = json_get_string(block, "type");
        if (!is_assistant && str_is(type, "tool_result")) {
            add_result(builder, block, index);
            continue;
        }
        builder_speak(builder, role);
        if (is_assistant && str_is(type, "thinking"))
            buffer_append(&builder->reasoning, text_in(builder->call, block, "thinking"));
        else if (is_assistant && str_is(type, "tool_use"))
            add_call(builder, block, index);
        else if (!str_is(type, "redacted_thinking")) // only Anthropic can read that
            add_part(builder, block, index, false);
    }
}

bool anthropic_read_messages(ChatBuilder *builder) {
    Call *call = builder->call;
    add_system(builder, json_get(call->body, "system"));
    const Json *messages = field_of_type(call, call->body, "messages", JSON_ARRAY);
    if (!json_first(messages))
        call_reject(call, "messages", "messages must be a list of at least one message");
    bool is_assistant = false;
    JSON_FOR_EACH (message, messages) {
        const Str role = json_get_string(message, "role");
        is_assistant = str_is(role, "assistant");
        if (str_is(role, "system"))
            add_system(builder, json_get(message, "content"));
        else if (is_assistant || str_is(role, "user"))
            add_turn(builder, json_get(message, "content"), is_assistant);
        else
            call_reject(call, "messages", "a role must be user, assistant or system");
        builder->index++;
    }
    return is_assistant && builder->message.tool_call_count == 0;
}
