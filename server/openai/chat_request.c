// Reads the body of a chat completion.
#include <limits.h>

#include "engine/base/sizes.h"
#include "server/chat/content.h"
#include "server/openai/request.h"

enum {
    MAX_ROLE_BYTES = 64,
    MAX_TOOL_MEMBERS = 64, // of a tool, and of its function
};

// Messages

static bool is_one_line(Str text) {
    for (size_t i = 0; i < text.size; i++)
        if ((uint8_t)text.data[i] < ' ')
            return false;
    return true;
}

static void begin_message(ChatBuilder *builder, Str role) {
    if (role.size == 0 || role.size > MAX_ROLE_BYTES || !is_one_line(role))
        BUILDER_FAIL(builder, "role must be system, developer, user, assistant, tool, or one of "
                              "the chat template's own");
    builder_speak(builder, STR_IS_ANY(role, "system", "developer") ? MESSAGE_SYSTEM
                           : STR_IS_ANY(role, "tool", "function")  ? MESSAGE_TOOL
                           : str_is(role, "user")                  ? MESSAGE_USER
                           : str_is(role, "assistant")             ? MESSAGE_ASSISTANT
                                                                   : MESSAGE_OTHER);
    builder->message.other_role = role;
}

static void read_content(ChatBuilder *builder, const Json *message) {
    const bool has_lines = builder->call->service->options.content_format == CONTENT_FORMAT_STRING;
    const Json *content = json_get(message, "content");
    if (content && json_type(content) != JSON_STRING && json_type(content) != JSON_ARRAY)
        BUILDER_FAIL(builder, "content must be a string or a list of parts");
    builder_add_text(builder, json_string(content));
    size_t index = 0;
    JSON_FOR_EACH (part, content)
        content_add_part(builder, part, index++, has_lines);
    if (builder->text.size == 0 && builder->message.part_count == 0)
        builder_add_text(builder, json_get_string(message, "refusal"));
}

// Of the ways in which a message can hold its reasoning, the first that has any counts.
static void read_reasoning(ChatBuilder *builder, const Json *message) {
    Str reasoning = builder_read_optional(builder, message, "reasoning");
    if (reasoning.size == 0)
        reasoning = builder_read_optional(builder, message, "reasoning_content");
    builder->message.reasoning = reasoning;
    if (reasoning.size > 0)
        buffer_free(&builder->reasoning);
}

// The arguments are an object, the text of one, or nothing.
static bool read_call(ChatBuilder *builder, const Json *id, const Json *function) {
    const Json *given = json_get(function, "arguments");
    MessageToolCall call = {id ? json_string(id) : (Str){0}, json_get_string(function, "name"),
                            .arguments = given};
    if (json_type(given) == JSON_STRING) {
        call.arguments_text = json_string(given);
        call.arguments = builder_keep(builder, tool_call_parse_arguments(call.arguments_text));
    }
    if (call.name.size == 0 || (call.arguments && json_type(call.arguments) != JSON_OBJECT))
        return false;
    builder_add_call(builder, call);
    return true;
}

// "function_call" is OpenAI's older form of one call.
static void read_calls(ChatBuilder *builder, const Json *message) {
    const Json *calls = json_get(message, "tool_calls"), *only = json_get(message, "function_call");
    if (calls && json_type(calls) != JSON_ARRAY)
        BUILDER_FAIL(builder, "tool_calls must be a list");
    if (!json_first(calls) && json_first(only) && !read_call(builder, NULL, only))
        BUILDER_FAIL(builder, "function_call needs a name, and a JSON object as arguments");
    size_t index = 0;
    for (const Json *call = json_first(calls); call && !builder->call->failure.code;
         call = json_next(call), index++)
        if (!read_call(builder, json_get(call, "id"), json_get(call, "function")))
            BUILDER_FAIL(builder,
                         "tool_calls[%zu].function needs a name, and a JSON object as arguments",
                         index);
}

static void read_messages(ChatBuilder *builder) {
    Call *call = builder->call;
    const Json *messages = field_of_type(call, call->body, "messages", JSON_ARRAY);
    for (const Json *message = json_first(messages); message && !call->failure.code;
         message = json_next(message), builder->index++) {
        begin_message(builder, json_get_string(message, "role"));
        read_content(builder, message);
        read_reasoning(builder, message);
        builder->message.name = builder_read_optional(builder, message, "name");
        builder->message.tool_call_id = builder_read_optional(builder, message, "tool_call_id");
        read_calls(builder, message);
        builder_end_message(builder);
    }
}

// Tools

static Str name_of(const Json *tool) {
    return json_get_string(json_get(tool, "function"), "name");
}

static Status read_tool(const Json *given, Tool *tool, Error *error) {
    const Json *function = json_get(given, "function"), *strict = json_get(function, "strict");
    const Json *description = json_get(function, "description");
    if (json_get(given, "type") && !has_type(given, "function"))
        return FAIL(error, STATUS_UNSUPPORTED, "type must be \"function\"");
    if (MAX(json_count(given), json_count(function)) > MAX_TOOL_MEMBERS)
        return FAIL(error, STATUS_INVALID, "function may have at most %d members",
                    MAX_TOOL_MEMBERS);
    if (description && json_type(description) != JSON_STRING)
        return FAIL(error, STATUS_INVALID, "function.description must be a string");
    if (strict && json_type(strict) != JSON_BOOL)
        return FAIL(error, STATUS_INVALID, "function.strict must be true or false");
    const Json *parameters = json_get(function, "parameters");
    *tool = (Tool){
        .name = name_of(given),
        .description = description ? json_string(description) : (Str){0},
        .parameters = parameters,
        .is_strict = json_is_true(strict),
        .has_null_description = !description && json_member(function, "description"),
        .has_null_parameters = !parameters && json_member(function, "parameters"),
    };
    return STATUS_OK;
}

static ToolList read_tools(Call *call) {
    const Json *list = field_of_type(call, call->body, "tools", JSON_ARRAY);
    const ToolList tools = tools_create(call, json_count(list));
    const Json *given = json_first(list);
    Error error;
    for (size_t i = 0; i < tools.count; i++, given = json_next(given))
        if (read_tool(given, &tools.items[i], &error) != STATUS_OK)
            call_reject(call, "tools", "tools[%zu].%s", i, error.message);
    tools_check(call, tools, "function.", "parameters");
    return tools;
}

// As in the Responses API, `mode` and `tools` of allowed_tools may stand in the choice itself.
static ToolChoice read_tool_choice(Call *call) {
    const Json *given = json_get(call->body, "tool_choice");
    const Json *nested = json_get(given, "allowed_tools");
    ToolChoice choice = {name_of(given).size > 0 ? TOOL_CHOICE_NAMED : tool_choice_mode(given),
                         name_of(given),
                         .single_call = !field_bool(call, call->body, "parallel_tool_calls", true)};
    if (has_type(given, "allowed_tools"))
        JSON_FOR_EACH (entry, tool_choice_allow(call, &choice, nested ? nested : given, 0))
            choice.allowed[choice.allowed_count++] = name_of(entry);
    return choice;
}

// The request

static void read_thinking(Call *call, Chat *chat) {
    const Json *reasoning = json_get(call->body, "reasoning");
    const Json *effort = json_get(call->body, "reasoning_effort");
    chat_read_effort(call, effort ? effort : json_get(reasoning, "effort"), chat);
    const Str type = json_get_string(json_get(call->body, "thinking"), "type");
    if (type.size > 0)
        chat->thinking = str_is(type, "disabled") ? THINKING_OFF : THINKING_ON;
    chat_read_thinking_switch(call, reasoning, "enabled", chat);
    chat_read_thinking_switch(call, call->body, "enable_thinking", chat);
}

static void read_prompt(Call *call, ChatRequest *request) {
    const Json *body = call->body;
    Chat *chat = &request->chat;
    chat_read_variables(call, chat);
    read_thinking(call, chat);
    chat->add_special_tokens = field_bool(call, body, "add_special_tokens", false);
    chat->continue_final_message = field_bool(call, body, "continue_final_message", false);
    chat->add_generation_prompt =
        field_bool(call, body, "add_generation_prompt", !chat->continue_final_message);
    if (chat->continue_final_message && chat->add_generation_prompt)
        call_reject(call, "continue_final_message",
                    "continue_final_message and add_generation_prompt are both true; choose one");
    chat->tools = read_tools(call);
    request->builder = (ChatBuilder){call, .field = "messages"};
    read_messages(&request->builder);
}

Status openai_tokenize_chat(Call *call, Tokens *tokens) {
    ChatRequest request = {0};
    read_prompt(call, &request);
    TRY(chat_request_tokenize(&request));
    *tokens = request.prompt.tokens;
    return STATUS_OK;
}

static void refuse_unsupported(Call *call) {
    FIELDS_REFUSE(call, "audio", "functions");
    if (json_get(call->body, "web_search_options")) // even an empty one asks for a search
        call_reject(call, "web_search_options",
                    "web_search_options is not supported; leave it out");
    JSON_FOR_EACH (modality, json_get(call->body, "modalities"))
        if (!str_is(json_string(modality), "text"))
            call_reject(call, "modalities", "modalities can hold only text; leave it out");
}

static void read_limits(Call *call, Request *request) {
    const Json *body = call->body;
    const char *limit =
        json_get(body, "max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
    // llama.cpp's name for it. llama.vim warms the cache with 0, for which one token will do.
    const int n_predict = (int)field_integer(call, body, "n_predict", MAX_TOKENS_FILL_CONTEXT,
                                             INT_MAX, MAX_TOKENS_FILL_CONTEXT);
    request->max_tokens =
        (int)field_integer(call, body, limit, 1, INT_MAX, n_predict == 0 ? 1 : n_predict);
    request->logprobs = field_bool(call, body, "logprobs", false);
    request->top_logprobs = completion_read_top_count(call, "top_logprobs", 0);
    openai_read_logprob_tokens(call, request);
    if (request->top_logprobs > 0 && !request->logprobs)
        call_reject(call, "top_logprobs", "top_logprobs needs logprobs; set that to true");
}

Status openai_read_chat(Call *call, ChatRequest *request) {
    const Json *body = call->body, *reasoning = json_get(body, "reasoning");
    *request = (ChatRequest){0};
    openai_read_completion(call, &request->completion);
    refuse_unsupported(call);
    chat_read_thinking_budget(call, body, "thinking_budget", &request->params);
    chat_read_thinking_budget(call, json_get(body, "thinking"), "budget_tokens", &request->params);
    chat_read_thinking_budget(call, reasoning, "max_tokens", &request->params);
    chat_read_thinking_budget(call, body, "thinking_token_budget", &request->params);
    request->hides_reasoning = field_bool(call, reasoning, "exclude", false);
    request->tool_choice = read_tool_choice(call);
    read_limits(call, &request->completion.request);
    const bool echoes = field_bool(call, body, "echo", false);
    read_prompt(call, request);

    // As in vLLM, the echo is the last message if that is the assistant's.
    const ChatBuilder *builder = &request->builder;
    const ChatMessage *last = builder->count > 0 ? &builder->messages[builder->count - 1] : NULL;
    if (echoes && last && last->role == MESSAGE_ASSISTANT)
        request->prompt.echo = arena_copy(&call->arena, last->content);
    return chat_request_prepare(request);
}
