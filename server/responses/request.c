#include "server/responses/request.h"

#include <limits.h>

#include "engine/base/sizes.h"
#include "server/api/answer_form.h"
#include "server/chat/content.h"

static void add_content(ChatBuilder *builder, const Json *content) {
    if (json_type(content) == JSON_STRING)
        builder_add_text(builder, json_string(content));
    else if (json_type(content) != JSON_ARRAY)
        call_reject(builder->call, "input",
                    "an item's content or output must be a string or a list of parts");
    size_t index = 0;
    for (const Json *part = json_first(content); part; part = json_next(part), index++) {
        if (has_type(part, "encrypted_content")) // Codex leaves it plain for other providers
            builder_add_text(builder, json_get_string(part, "encrypted_content"));
        else
            content_add_part(builder, part, index, false);
    }
}

static void add_message(ChatBuilder *builder, Str role, const Json *content) {
    const bool is_user = str_is(role, "user"), is_assistant = str_is(role, "assistant");
    if (!is_user && !is_assistant && !STR_IS_ANY(role, "system", "developer"))
        call_reject(builder->call, "input",
                    "a message's role must be user, assistant, system or developer");
    if (builder->has_content && builder->message.tool_call_count == 0)
        builder_end_message(builder);
    builder_speak(builder, is_user        ? MESSAGE_USER
                           : is_assistant ? MESSAGE_ASSISTANT
                                          : MESSAGE_SYSTEM);
    add_content(builder, content);
}

// Reasoning begins an assistant's turn, and its message and calls follow as items of their own.
static void add_reasoning(ChatBuilder *builder, const Json *item) {
    if (builder->has_content || builder->message.tool_call_count > 0)
        builder_end_message(builder);
    builder_speak(builder, MESSAGE_ASSISTANT);
    const Json *content = json_get(item, "content");
    JSON_FOR_EACH (part, json_first(content) ? content : json_get(item, "summary"))
        buffer_append(&builder->reasoning, json_get_string(part, "text"));
}

static void add_call(ChatBuilder *builder, ResponseItem item) {
    const Json *given = json_get(item.json, "arguments");
    if (call_claim(builder->call, 4 * (size_t)MAX_TOOL_NAME_BYTES) != STATUS_OK) // for a namespace
        return;
    MessageToolCall call = {json_get_string(item.json, "call_id"),
                            has_type(item.json, "tool_search_call")
                                ? STR(TOOL_SEARCH)
                                : client_tool_flatten(&builder->arena, item.json),
                            .arguments = given};
    if (has_type(item.json, "custom_tool_call")) {
        Json *arguments = json_new_object();
        json_add_string(arguments, CUSTOM_INPUT, json_get_string(item.json, "input"));
        call.arguments = builder_keep(builder, arguments);
    } else if (json_type(given) != JSON_OBJECT) {
        call.arguments = item.arguments;
        call.arguments_text = json_string(given);
    }
    if (call.name.size == 0)
        BUILDER_FAIL(builder, "name is missing; each call of a tool needs one");
    builder_speak(builder, MESSAGE_ASSISTANT);
    builder_add_call(builder, call);
}

static void end_result(ChatBuilder *builder, const Json *item) {
    builder->message.tool_call_id = builder_read_optional(builder, item, "call_id");
    builder_end_message(builder);
}

// The tools join the request's, where the model was trained to find them.
static void add_found_tools(ChatBuilder *builder, const Json *item, ClientTools *tools) {
    Call *call = builder->call;
    AUTO(buffer_free) Buffer names = {0};
    client_tools_add(tools, call, field_of_type(call, item, "tools", JSON_ARRAY), &names);
    if (has_type(item, "tool_search_output")) {
        builder_speak(builder, MESSAGE_TOOL);
        builder_add_text(builder, names.size > 0 ? STR("These tools can now be called:\n")
                                                 : STR("No tool was found."));
        builder_add_text(builder, buffer_str(&names));
        end_result(builder, item);
    }
}

// The record of a tool that OpenAI's servers ran, in a conversation that began there.
static bool is_hosted_call(const Json *item) {
    return STR_IS_ANY(json_get_string(item, "type"), "web_search_call", "file_search_call",
                      "code_interpreter_call", "image_generation_call", "mcp_call",
                      "mcp_list_tools");
}

static void add_item(ChatBuilder *builder, ResponseItem parsed, ClientTools *tools) {
    const Json *item = parsed.json;
    if (has_type(item, "message") || !json_get(item, "type")) {
        add_message(builder, json_get_string(item, "role"), json_get(item, "content"));
    } else if (has_type(item, "agent_message")) {
        add_message(builder, STR("user"), json_get(item, "content"));
    } else if (has_type(item, "additional_tools") || has_type(item, "tool_search_output")) {
        add_found_tools(builder, item, tools);
    } else if (has_type(item, "reasoning")) {
        add_reasoning(builder, item);
    } else if (has_type(item, "function_call") || has_type(item, "custom_tool_call") ||
               has_type(item, "tool_search_call")) {
        add_call(builder, parsed);
    } else if (has_type(item, "function_call_output") ||
               has_type(item, "custom_tool_call_output")) {
        builder_speak(builder, MESSAGE_TOOL);
        add_content(builder, json_get(item, "output"));
        end_result(builder, item);
    } else if (!is_hosted_call(item)) {
        call_reject(builder->call, "input",
                    "an item of the type \"%.40s\" is not supported; send messages, reasoning, "
                    "calls and their outputs in full",
                    json_get_string(item, "type").data);
    }
}

static void add_items(ChatBuilder *builder, const char *field, ResponseItems list,
                      ClientTools *tools) {
    builder->field = field;
    for (builder->index = 0; builder->index < list.count; builder->index++)
        add_item(builder, list.items[builder->index], tools);
}

static void add_input(ChatBuilder *builder, ResponsesContext *context) {
    Call *call = builder->call;
    const Json *instructions = field_of_type(call, call->body, "instructions", JSON_STRING);
    if (instructions)
        add_message(builder, STR("system"), instructions);
    add_items(builder, "previous_response_id", context->history.earlier, &context->tools);
    add_items(builder, "input", context->history.input, &context->tools);
}

static void refuse_state(Call *call) {
    static const char *const stateful[] = {"conversation", "prompt", "previous_input_messages"};
    for (size_t i = 0; i < COUNT_OF(stateful); i++)
        if (json_get(call->body, stateful[i]))
            call_reject(call, stateful[i],
                        "%s is not supported; send previous_response_id, or the whole "
                        "conversation as input",
                        stateful[i]);
    field_refuse_true(call, "background");
    field_refuse_true(call, "enable_response_messages");
}

static void read_reply(Call *call, ChatRequest *request) {
    const Json *body = call->body;
    field_integer(call, body, "n", 1, 1, 1);
    completion_read(call, "stop", &request->completion);
    Request *reply = &request->completion.request;
    reply->max_tokens =
        (int)field_integer(call, body, "max_output_tokens", 1, INT_MAX, MAX_TOKENS_FILL_CONTEXT);
    reply->top_logprobs = completion_read_top_count(call, "top_logprobs", 0);
    reply->logprobs = reply->top_logprobs > 0;
    JSON_FOR_EACH (name, field_of_type(call, body, "include", JSON_ARRAY))
        reply->logprobs |= str_is(json_string(name), "message.output_text.logprobs");
    // Its members are those of a response_format that has the schema beside the type.
    const Json *format = json_get(field_of_type(call, body, "text", JSON_OBJECT), "format");
    reply->form = answer_form_read(call, format, "text.format");

    const Json *reasoning = field_of_type(call, body, "reasoning", JSON_OBJECT);
    chat_read_effort(call, json_get(reasoning, "effort"), &request->chat);
    chat_read_thinking_switch(call, body, "enable_thinking", &request->chat);
    chat_read_thinking_budget(call, body, "thinking_token_budget", &request->params);
}

Status responses_read_request(Call *call, ResponsesContext *context, ChatRequest *request) {
    const Json *body = call->body;
    *request = (ChatRequest){.builder = {call, .field = "input"}, .params.split_reasoning = true};
    refuse_state(call);
    TRY(responses_history_open(call, &context->history));
    const Json *truncation = json_get(body, "truncation");
    request->drops_messages = str_is(json_string(truncation), "auto");
    if (truncation && !request->drops_messages && !str_is(json_string(truncation), "disabled"))
        call_reject(call, "truncation", "truncation must be auto or disabled");
    read_reply(call, request);
    chat_read_variables(call, &request->chat);

    ClientTools *tools = &context->tools;
    client_tools_add(tools, call, field_of_type(call, body, "tools", JSON_ARRAY), NULL);
    add_input(&request->builder, context);
    request->chat.tools = client_tools_as_functions(tools, call);
    request->tool_choice = client_tools_read_choice(tools, call);
    TRY(chat_request_prepare(request));
    // A response repeats the body's settings, and an event is copied twice on its way out.
    call->kept_bytes = 4 * json_bytes(body) + responses_history_trim(&context->history);
    return STATUS_OK;
}

void responses_context_free(Call *call, ResponsesContext *context) {
    client_tools_free(&context->tools);
    responses_history_close(call, &context->history);
}
