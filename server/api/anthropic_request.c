#include <limits.h>
#include <string.h>

#include "engine/base/sizes.h"
#include "server/api/anthropic.h"
#include "server/api/text_file.h"
#include "server/api/translation.h"

// Claude Code begins its system text with this line, which changes with every request. It would
// keep all that follows out of the prefix cache.
#define BILLING_HEADER STR("x-anthropic-billing-header:")

static Str type_of(const Json *object) {
    return json_string(json_get(object, "type"));
}

static Str text_in(Call *call, const Json *block, const char *member) {
    if (json_type(json_get(block, member)) != JSON_STRING)
        call_set_failure(call, 400, "messages", "a block needs a string as its %s", member);
    return json_string(json_get(block, member));
}

static void add_image(Translation *translation, const Json *source) {
    Call *call = translation->call;
    Buffer url = {0};
    if (str_is(type_of(source), "base64")) {
        buffer_printf(&url, "data:%.64s;base64,", text_in(call, source, "media_type").data);
        buffer_append(&url, text_in(call, source, "data"));
    } else if (str_is(type_of(source), "url")) {
        buffer_append(&url, text_in(call, source, "url"));
    } else {
        call_set_failure(call, 400, "messages",
                         "an image's source must have the type base64 or url");
    }
    buffer_append(&translation->parts, STR("{\"image_url\":"));
    json_write_string(&translation->parts, buffer_str(&url));
    buffer_append(&translation->parts, STR("},"));
    buffer_free(&url);
}

static void add_line(Translation *translation, Str text) {
    translation_add_text(translation, text);
    translation_add_text(translation, STR("\n"));
}

static void add_part(Translation *translation, const Json *block, bool is_in_result);

static void add_headings(Translation *translation, const Json *block) {
    static const char *const headings[] = {"title", "source", "context"};
    for (size_t i = 0; i < COUNT_OF(headings); i++)
        if (json_string(json_get(block, headings[i])).size > 0)
            add_line(translation, json_string(json_get(block, headings[i])));
}

static void add_encoded_document(Translation *translation, const Json *block, bool is_in_result) {
    Call *call = translation->call;
    const Str title = json_string(json_get(block, "title"));
    Buffer text = {0};
    Error error;
    if (text_file_read(text_in(call, json_get(block, "source"), "data"), &text, &error) ==
        STATUS_OK) {
        add_headings(translation, block);
        translation_add_text(translation, buffer_str(&text));
    } else if (is_in_result) {
        translation_add_omission(translation, STR("document"));
    } else {
        call_set_failure(call, 400, "messages", "the document %s%.200s%s%s",
                         title.size > 0 ? "\"" : "", title.data, title.size > 0 ? "\" " : "",
                         error.message);
    }
    buffer_free(&text);
}

// A document of text, or a search result.
static void add_source(Translation *translation, const Json *block, const Json *body) {
    add_headings(translation, block);
    translation_add_text(translation, json_string(body));
    JSON_FOR_EACH (part, body) {
        add_part(translation, part, true);
        translation_add_text(translation, STR("\n"));
    }
}

static void add_part(Translation *translation, const Json *block, bool is_in_result) {
    Call *call = translation->call;
    const Str type = type_of(block);
    const Json *source = json_get(block, "source");
    if (str_is(type, "text"))
        translation_add_text(translation, text_in(call, block, "text"));
    else if (str_is(type, "image"))
        add_image(translation, source);
    else if (str_is(type, "document") && has_type(source, "text"))
        add_source(translation, block, field_of_type(call, source, "data", JSON_STRING));
    else if (str_is(type, "document") && has_type(source, "content"))
        add_source(translation, block, json_get(source, "content"));
    else if (str_is(type, "document") && has_type(source, "base64"))
        add_encoded_document(translation, block, is_in_result);
    else if (str_is(type, "search_result"))
        add_source(translation, block, json_get(block, "content"));
    else if (is_in_result && str_is(type, "tool_reference"))
        add_line(translation, text_in(call, block, "tool_name"));
    else if (is_in_result && type.size > 0)
        translation_add_omission(translation, type);
    else
        call_set_failure(
            call, 400, "messages",
            "a block of the type \"%.40s\" is not supported here; send its text, or an "
            "image",
            type.data);
}

// The blocks, or NULL if the content is a string, which is added as text.
static const Json *open_content(Translation *translation, const Json *content) {
    if (json_type(content) == JSON_ARRAY)
        return content;
    if (content && json_type(content) != JSON_STRING)
        call_set_failure(translation->call, 400, "messages",
                         "content must be a string or a list of blocks");
    translation_add_text(translation, json_string(content));
    return NULL;
}

static void add_system_text(Translation *translation, Str text) {
    if (str_starts_with(text, BILLING_HEADER)) {
        const size_t end = str_find(text, STR("\n"));
        text = end == STR_NOT_FOUND ? STR("") : str_slice(text, end + 1, text.size);
    }
    if (text.size == 0)
        return;
    translation_speak(translation, "system");
    if (translation->parts.size > 0)
        translation_add_text(translation, STR("\n\n"));
    translation_add_text(translation, text);
}

static void add_system(Translation *translation, const Json *system) {
    if (json_type(system) == JSON_ARRAY)
        JSON_FOR_EACH (block, system)
            add_system_text(translation, text_in(translation->call, block, "text"));
    else if (system && json_type(system) != JSON_STRING)
        call_set_failure(translation->call, 400, "system",
                         "system must be a string or a list of text blocks");
    else
        add_system_text(translation, json_string(system));
}

static void add_result(Translation *translation, const Json *result) {
    translation_speak(translation, "tool");
    if (json_is_true(json_get(result, "is_error")))
        translation_add_text(translation, STR("Error: "));
    JSON_FOR_EACH (block, open_content(translation, json_get(result, "content")))
        add_part(translation, block, true);
    translation_end_message(translation, json_get(result, "tool_use_id"));
}

static void add_call(Translation *translation, const Json *block) {
    Buffer input = {0};
    if (field_of_type(translation->call, block, "input", JSON_OBJECT))
        json_write(&input, json_get(block, "input"));
    translation_add_call(translation, json_get(block, "id"),
                         text_in(translation->call, block, "name"), buffer_str(&input));
    buffer_free(&input);
}

static void add_turn(Translation *translation, const Json *content, bool is_assistant) {
    const char *role = is_assistant ? "assistant" : "user";
    // As in Anthropic's API, messages of one role in a row are one turn.
    if (json_type(content) != JSON_ARRAY || !json_first(content))
        translation_speak(translation, role);
    if (translation->parts.size > 0 && strcmp(translation->role, role) == 0)
        translation_add_text(translation, STR("\n\n"));
    JSON_FOR_EACH (block, open_content(translation, content)) {
        const Str type = type_of(block);
        if (!is_assistant && str_is(type, "tool_result")) {
            add_result(translation, block);
            continue;
        }
        translation_speak(translation, role);
        if (is_assistant && str_is(type, "thinking"))
            buffer_append(&translation->reasoning, text_in(translation->call, block, "thinking"));
        else if (is_assistant && str_is(type, "tool_use"))
            add_call(translation, block);
        else if (!str_is(type, "redacted_thinking")) // only Anthropic can read that
            add_part(translation, block, false);
    }
}

static void add_messages(Translation *translation) {
    Call *call = translation->call;
    const Json *messages = field_of_type(call, call->body, "messages", JSON_ARRAY);
    if (!json_first(messages))
        call_set_failure(call, 400, "messages", "messages must be a list of at least one message");
    bool is_assistant = false;
    JSON_FOR_EACH (message, messages) {
        const Str role = json_string(json_get(message, "role"));
        is_assistant = str_is(role, "assistant");
        if (str_is(role, "system"))
            add_system(translation, json_get(message, "content"));
        else if (is_assistant || str_is(role, "user"))
            add_turn(translation, json_get(message, "content"), is_assistant);
        else
            call_set_failure(call, 400, "messages", "a role must be user, assistant or system");
    }
    if (is_assistant && translation->calls.size == 0) // it is the start of the answer
        buffer_append(&translation->members, STR("\"continue_final_message\":true,"));
}

static void add_tools(Translation *translation) {
    Call *call = translation->call;
    JSON_FOR_EACH (tool, field_of_type(call, call->body, "tools", JSON_ARRAY)) {
        if (json_get(tool, "type") && !str_is(type_of(tool), "custom"))
            call_set_failure(call, 400, "tools",
                             "the tool type \"%.40s\" is Anthropic's own; send only tools with an "
                             "input_schema",
                             type_of(tool).data);
        Buffer notes = {0};
        if (json_first(json_get(tool, "input_examples"))) {
            buffer_append(&notes, STR("Examples of arguments: "));
            json_write(&notes, json_get(tool, "input_examples"));
        }
        translation_add_tool(translation, (ToolTranslation){json_string(json_get(tool, "name")),
                                                            tool, buffer_str(&notes),
                                                            json_get(tool, "input_schema"), NULL});
        buffer_free(&notes);
    }
    const Json *choice = field_of_type(call, call->body, "tool_choice", JSON_OBJECT);
    const Str type = type_of(choice);
    if (str_is(type, "tool"))
        translation_set_forced_tool(translation, json_string(json_get(choice, "name")));
    else if (str_is(type, "any"))
        buffer_append(&translation->members, STR("\"tool_choice\":\"required\","));
    else if (str_is(type, "auto") || str_is(type, "none"))
        translation_set(translation, "tool_choice", json_get(choice, "type"));
    else if (choice)
        call_set_failure(call, 400, "tool_choice",
                         "tool_choice must have the type auto, any, tool or none");
    if (field_bool(call, choice, "disable_parallel_tool_use", false))
        buffer_append(&translation->members, STR("\"parallel_tool_calls\":false,"));
}

// As in Anthropic's API, there is no thinking unless it is asked for.
static void set_thinking(Translation *translation, const Json *config) {
    Call *call = translation->call;
    const Json *thinking = field_of_type(call, call->body, "thinking", JSON_OBJECT);
    const bool thinks =
        str_is(type_of(thinking), "enabled") || str_is(type_of(thinking), "adaptive");
    if (thinking && !thinks && !str_is(type_of(thinking), "disabled"))
        call_set_failure(call, 400, "thinking",
                         "thinking must have the type enabled, adaptive or disabled");
    if (thinking || !json_get(call->body, "enable_thinking"))
        buffer_printf(&translation->members, "\"enable_thinking\":%s,", thinks ? "true" : "false");
    if (field_integer(call, thinking, "budget_tokens", 0, INT_MAX, -1) >= 0)
        translation_set(translation, "thinking_token_budget", json_get(thinking, "budget_tokens"));
    if (thinks)
        translation_set(translation, "reasoning_effort", json_get(config, "effort"));
}

static void set_format(Translation *translation, const Json *config) {
    Call *call = translation->call;
    const Json *format = json_get(config, "format");
    format = format ? format : json_get(call->body, "output_format");
    if (str_is(type_of(format), "json_schema") && json_get(format, "schema"))
        translation_set_schema(translation, json_get(format, "schema"));
    else if (format)
        call_set_failure(call, 400, "output_config",
                         "the output's format needs the type json_schema, and a schema");
}

Status anthropic_translate(Call *call) {
    static const char *const unsupported[] = {"container", "mcp_servers"};
    fields_refuse(call, unsupported, COUNT_OF(unsupported));
    Translation translation = {.call = call};
    add_system(&translation, json_get(call->body, "system"));
    add_messages(&translation);
    add_tools(&translation);
    const Json *config = field_of_type(call, call->body, "output_config", JSON_OBJECT);
    set_thinking(&translation, config);
    set_format(&translation, config);
    translation_set(&translation, "max_tokens", json_get(call->body, "max_tokens"));
    translation_set(&translation, "stop", json_get(call->body, "stop_sequences"));
    return translation_finish(&translation);
}
