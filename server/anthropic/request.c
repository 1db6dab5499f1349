#include "server/anthropic/request.h"

#include <limits.h>

#include "server/api/answer_form.h"

static ToolList read_tools(Call *call) {
    const Json *list = field_of_type(call, call->body, "tools", JSON_ARRAY);
    const ToolList tools = tools_create(call, json_count(list));
    const Json *tool = json_first(list);
    for (size_t i = 0; i < tools.count; i++, tool = json_next(tool)) {
        if (json_get(tool, "type") && !has_type(tool, "custom"))
            call_reject(call, "tools",
                        "the tool type \"%.40s\" is Anthropic's own; send only tools with an "
                        "input_schema",
                        json_get_string(tool, "type").data);
        AUTO(buffer_free) Buffer notes = {0};
        if (json_first(json_get(tool, "input_examples"))) {
            buffer_append(&notes, STR("Examples of arguments: "));
            json_write(&notes, json_get(tool, "input_examples"));
        }
        tools.items[i] =
            tool_describe(call, json_get_string(tool, "name"), tool, buffer_str(&notes));
        tools.items[i].parameters = json_get(tool, "input_schema");
    }
    tools_check(call, tools, "", "input_schema");
    return tools;
}

static ToolChoice read_tool_choice(Call *call) {
    const Json *given = field_of_type(call, call->body, "tool_choice", JSON_OBJECT);
    const ToolChoice choice = {
        .mode = has_type(given, "tool")   ? TOOL_CHOICE_NAMED
                : has_type(given, "any")  ? TOOL_CHOICE_REQUIRED
                : has_type(given, "none") ? TOOL_CHOICE_NONE
                                          : TOOL_CHOICE_AUTO,
        .name = json_get_string(given, "name"),
        .single_call = field_bool(call, given, "disable_parallel_tool_use", false),
    };
    if (given && choice.mode == TOOL_CHOICE_AUTO && !has_type(given, "auto"))
        call_reject(call, "tool_choice", "tool_choice must have the type auto, any, tool or none");
    return choice;
}

// As in Anthropic's API, there is no thinking unless it is asked for.
static void read_thinking(Call *call, const Json *config, ChatRequest *request) {
    const Json *thinking = field_of_type(call, call->body, "thinking", JSON_OBJECT);
    const bool thinks = has_type(thinking, "enabled") || has_type(thinking, "adaptive");
    if (thinking && !thinks && !has_type(thinking, "disabled"))
        call_reject(call, "thinking", "thinking must have the type enabled, adaptive or disabled");
    chat_read_effort(call, thinks ? json_get(config, "effort") : NULL, &request->chat);
    request->chat.thinking = thinks ? THINKING_ON : THINKING_OFF;
    if (!thinking)
        chat_read_thinking_switch(call, call->body, "enable_thinking", &request->chat);
    chat_read_thinking_budget(call, call->body, "thinking_token_budget", &request->params);
    if (field_integer(call, thinking, "budget_tokens", 0, INT_MAX, -1) >= 0)
        chat_read_thinking_budget(call, thinking, "budget_tokens", &request->params);
}

// Or NULL. Its members are those of a response_format that has the schema beside the type.
static const Json *find_format(Call *call, const Json *config) {
    const Json *format = json_get(config, "format");
    format = format ? format : json_get(call->body, "output_format");
    if (format && !(has_type(format, "json_schema") && json_get(format, "schema")))
        call_reject(call, "output_config",
                    "the output's format needs the type json_schema, and a schema");
    return format;
}

Status anthropic_read_request(Call *call, bool only_counts, ChatRequest *request) {
    const Json *body = call->body;
    *request =
        (ChatRequest){.builder = {call, .field = "messages"}, .params.split_reasoning = true};
    FIELDS_REFUSE(call, "container", "mcp_servers");
    field_integer(call, body, "n", 1, 1, 1);
    const Json *config = field_of_type(call, body, "output_config", JSON_OBJECT);
    const Json *format = find_format(call, config);
    if (!only_counts) {
        completion_read(call, json_get(body, "stop_sequences") ? "stop_sequences" : "stop",
                        &request->completion);
        request->completion.request.form = answer_form_read(call, format, "output_config");
        request->completion.request.max_tokens =
            (int)field_integer(call, body, "max_tokens", 1, INT_MAX, MAX_TOKENS_FILL_CONTEXT);
    }
    Chat *chat = &request->chat;
    chat_read_variables(call, chat);
    read_thinking(call, config, request);
    chat->tools = read_tools(call);
    request->tool_choice = read_tool_choice(call);
    chat->continue_final_message = anthropic_read_messages(&request->builder);
    chat->add_generation_prompt = !chat->continue_final_message;
    TRY((only_counts ? chat_request_tokenize : chat_request_prepare)(request));
    json_remove(call->body, json_member(body, "system"));
    return STATUS_OK;
}
