#include <limits.h>

#include "engine/base/sizes.h"
#include "server/api/responses.h"

// Chat completions take these parts as they are.
static void add_content(Translation *translation, const Json *content) {
    if (json_type(content) == JSON_STRING)
        translation_add_text(translation, json_string(content));
    else if (json_type(content) != JSON_ARRAY)
        call_set_failure(translation->call, 400, "input",
                         "an item's content or output must be a string or a list of parts");
    JSON_FOR_EACH (part, content) {
        if (has_type(part, "encrypted_content")) { // Codex leaves it plain for other providers
            translation_add_text(translation, json_string(json_get(part, "encrypted_content")));
            continue;
        }
        json_write(&translation->parts, part);
        buffer_append_byte(&translation->parts, ',');
    }
}

static void add_message(Translation *translation, Str role, const Json *content) {
    static const char *const roles[] = {"assistant", "user", "system", "developer"};
    size_t i = 0;
    while (i < COUNT_OF(roles) && !str_is(role, roles[i]))
        i++;
    if (i == COUNT_OF(roles)) {
        call_set_failure(translation->call, 400, "input",
                         "a message's role must be user, assistant, system or developer");
        return;
    }
    if (translation->parts.size > 0 && translation->calls.size == 0)
        translation_end_message(translation, NULL);
    translation_speak(translation, roles[i]);
    add_content(translation, content);
}

// Reasoning begins an assistant's turn, and its message and calls follow as items of their own.
static void add_reasoning(Translation *translation, const Json *item) {
    if (translation->parts.size > 0 || translation->calls.size > 0)
        translation_end_message(translation, NULL);
    translation_speak(translation, "assistant");
    const Json *content = json_get(item, "content");
    JSON_FOR_EACH (part, json_first(content) ? content : json_get(item, "summary"))
        buffer_append(&translation->reasoning, json_string(json_get(part, "text")));
}

static void add_call(Translation *translation, const Json *item) {
    const Json *given = json_get(item, "arguments");
    Buffer arguments = {0}, flat = {0};
    if (has_type(item, "custom_tool_call")) {
        buffer_append(&arguments, STR("{\"" CUSTOM_INPUT "\":"));
        json_write_string(&arguments, json_string(json_get(item, "input")));
        buffer_append_byte(&arguments, '}');
    } else if (json_type(given) == JSON_OBJECT) {
        json_write(&arguments, given);
    } else {
        buffer_append(&arguments, json_string(given));
    }
    translation_speak(translation, "assistant");
    translation_add_call(translation, json_get(item, "call_id"),
                         has_type(item, "tool_search_call") ? STR(TOOL_SEARCH)
                                                            : client_tool_flatten(&flat, item),
                         buffer_str(&arguments));
    buffer_free(&arguments);
    buffer_free(&flat);
}

// The tools join the request's, where the model was trained to find them.
static void add_found_tools(Translation *translation, const Json *item, ClientTools *tools) {
    Call *call = translation->call;
    Buffer names = {0};
    client_tools_add(tools, call, field_of_type(call, item, "tools", JSON_ARRAY), &names);
    if (has_type(item, "tool_search_output")) {
        translation_speak(translation, "tool");
        translation_add_text(translation, names.size > 0 ? STR("These tools can now be called:\n")
                                                         : STR("No tool was found."));
        translation_add_text(translation, buffer_str(&names));
        translation_end_message(translation, json_get(item, "call_id"));
    }
    buffer_free(&names);
}

// The record of a tool that OpenAI's servers ran, in a conversation that began there.
static bool is_hosted_call(const Json *item) {
    static const char *const types[] = {
        "web_search_call",       "file_search_call", "code_interpreter_call",
        "image_generation_call", "mcp_call",         "mcp_list_tools"};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (has_type(item, types[i]))
            return true;
    return false;
}

static void add_item(Translation *translation, const Json *item, ClientTools *tools) {
    if (has_type(item, "message") || !json_get(item, "type")) {
        add_message(translation, json_string(json_get(item, "role")), json_get(item, "content"));
    } else if (has_type(item, "agent_message")) {
        add_message(translation, STR("user"), json_get(item, "content"));
    } else if (has_type(item, "additional_tools") || has_type(item, "tool_search_output")) {
        add_found_tools(translation, item, tools);
    } else if (has_type(item, "reasoning")) {
        add_reasoning(translation, item);
    } else if (has_type(item, "function_call") || has_type(item, "custom_tool_call") ||
               has_type(item, "tool_search_call")) {
        add_call(translation, item);
    } else if (has_type(item, "function_call_output") ||
               has_type(item, "custom_tool_call_output")) {
        translation_speak(translation, "tool");
        add_content(translation, json_get(item, "output"));
        translation_end_message(translation, json_get(item, "call_id"));
    } else if (!is_hosted_call(item)) {
        call_set_failure(
            translation->call, 400, "input",
            "an item of the type \"%.40s\" is not supported; send messages, reasoning, "
            "calls and their outputs in full",
            json_string(json_get(item, "type")).data);
    }
}

static void add_input(Translation *translation, ClientTools *tools) {
    Call *call = translation->call;
    const Json *instructions = field_of_type(call, call->body, "instructions", JSON_STRING);
    const Json *input = json_get(call->body, "input");
    if (instructions)
        add_message(translation, STR("system"), instructions);
    if (json_type(input) == JSON_STRING)
        add_message(translation, STR("user"), input);
    JSON_FOR_EACH (item, input)
        add_item(translation, item, tools);
}

static void refuse_state(Call *call) {
    static const char *const stateful[] = {"conversation", "prompt", "previous_input_messages"};
    for (size_t i = 0; i < COUNT_OF(stateful); i++)
        if (json_get(call->body, stateful[i]))
            call_set_failure(call, 400, stateful[i],
                             "%s is not supported; send previous_response_id, or the whole "
                             "conversation as input",
                             stateful[i]);
    field_refuse_true(call, "background");
    field_refuse_true(call, "enable_response_messages");
}

static void set_logprobs(Translation *translation) {
    Call *call = translation->call;
    bool is_wanted = field_integer(call, call->body, "top_logprobs", -1, INT_MAX, 0) != 0;
    JSON_FOR_EACH (name, field_of_type(call, call->body, "include", JSON_ARRAY))
        is_wanted |= str_is(json_string(name), "message.output_text.logprobs");
    buffer_append(&translation->members, is_wanted ? STR("\"logprobs\":true,") : STR(""));
    translation_set(translation, "top_logprobs", json_get(call->body, "top_logprobs"));
}

Status responses_translate(Call *call, ResponsesSettings *settings) {
    const Json *body = call->body;
    refuse_state(call);
    TRY(responses_history_open(call, &settings->history));
    const Json *truncation = json_get(body, "truncation");
    settings->truncates = str_is(json_string(truncation), "auto");
    if (truncation && !settings->truncates && !str_is(json_string(truncation), "disabled"))
        call_set_failure(call, 400, "truncation", "truncation must be auto or disabled");

    Translation translation = {.call = call};
    client_tools_add(&settings->tools, call, field_of_type(call, body, "tools", JSON_ARRAY), NULL);
    add_input(&translation, &settings->tools);
    client_tools_translate(&settings->tools, &translation);
    set_logprobs(&translation);
    if (field_integer(call, body, "max_output_tokens", 1, INT_MAX, 0) > 0)
        translation_set(&translation, "max_tokens", json_get(body, "max_output_tokens"));
    translation_set(&translation, "reasoning_effort",
                    json_get(field_of_type(call, body, "reasoning", JSON_OBJECT), "effort"));
    // Its members are those of a response_format that has the schema beside the type.
    translation_set(&translation, "response_format",
                    json_get(field_of_type(call, body, "text", JSON_OBJECT), "format"));
    return translation_finish(&translation);
}

void responses_settings_free(Call *call, ResponsesSettings *settings) {
    client_tools_free(&settings->tools);
    responses_history_close(call, &settings->history);
}
