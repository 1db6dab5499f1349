#include <limits.h>

#include "engine/base/sizes.h"
#include "server/api/responses.h"
#include "server/api/translation.h"

static bool has_type(const Json *object, const char *type) {
    return str_is(json_string(json_get(object, "type")), type);
}

static Str name_of(const Json *object) {
    return json_string(json_get(object, "name"));
}

// Tools

// The model has no namespaces, so one is a prefix to its tools' names.
static Str flatten(Buffer *flat, Str space, Str name) {
    buffer_truncate(flat, 0);
    buffer_append(flat, str_slice(space, 0, MIN(space.size, MAX_TOOL_NAME_BYTES)));
    if (space.size > 0 && !str_ends_with(space, STR("__")))
        buffer_append(flat, STR("__"));
    buffer_append(flat, name);
    return buffer_str(flat);
}

// Of a call or a choice.
static Str flatten_reference(Buffer *flat, const Json *object) {
    return flatten(flat, json_string(json_get(object, "namespace")), name_of(object));
}

typedef void ToolVisitor(void *context, const Json *tool, Str space, Str flat_name);

// Hosted tools such as web_search are passed over, since Codex sends them unasked.
static void visit_tools(const Json *tools, Str space, ToolVisitor *visit, void *context) {
    Buffer flat = {0};
    JSON_FOR_EACH (tool, tools) {
        if (has_type(tool, "namespace"))
            visit_tools(json_get(tool, "tools"), name_of(tool), visit, context);
        else if (has_type(tool, "function") || has_type(tool, "custom") || !json_get(tool, "type"))
            visit(context, tool, space, flatten(&flat, space, name_of(tool)));
    }
    buffer_free(&flat);
}

typedef struct {
    Str wanted;
    ClientTool found;
} ToolSearch;

static void match_tool(void *context, const Json *tool, Str space, Str flat_name) {
    ToolSearch *search = context;
    if (str_equal(flat_name, search->wanted))
        search->found = (ClientTool){name_of(tool), space, has_type(tool, "custom")};
}

ClientTool responses_find_tool(const Call *call, Str name) {
    ToolSearch search = {name, {.name = name}};
    visit_tools(json_get(call->original, "tools"), STR(""), match_tool, &search);
    return search.found;
}

// The model reads the grammar, and nothing enforces it.
static void describe_grammar(Translation *translation, const Json *tool) {
    const Json *format = json_get(tool, "format");
    const Str definition = json_string(json_get(format, "definition"));
    if (definition.size == 0)
        call_set_failure(translation->call, 400, "tools",
                         "a custom tool's format must be text, or a grammar with a definition");
    Buffer text = {0};
    buffer_append(&text, json_string(json_get(tool, "description")));
    buffer_printf(&text, "%sThe " CUSTOM_INPUT " must follow this ", text.size > 0 ? "\n\n" : "");
    buffer_append(&text, json_string(json_get(format, "syntax")));
    buffer_append(&text, STR(" grammar:\n"));
    buffer_append(&text, definition);
    buffer_append(&translation->tools, STR(",\"description\":"));
    json_write_string(&translation->tools, buffer_str(&text));
    buffer_free(&text);
}

static void add_tool(void *context, const Json *tool, Str space, Str flat_name) {
    (void)space;
    Translation *translation = context;
    if (name_of(tool).size == 0)
        call_set_failure(translation->call, 400, "tools", "each tool needs a name beside its type");
    if (!has_type(tool, "custom")) {
        translation_add_tool(translation, flat_name, tool, "parameters");
        return;
    }
    const bool has_grammar =
        json_get(tool, "format") && !has_type(json_get(tool, "format"), "text");
    translation_begin_tool(translation, flat_name,
                           has_grammar ? NULL : json_get(tool, "description"));
    if (has_grammar)
        describe_grammar(translation, tool);
    buffer_append(&translation->tools,
                  STR(",\"parameters\":{\"type\":\"object\",\"properties\":{\"" CUSTOM_INPUT
                      "\":{\"type\":\"string\"}},\"required\":[\"" CUSTOM_INPUT "\"]}}},"));
}

static void add_tools(Translation *translation) {
    Call *call = translation->call;
    visit_tools(field_of_type(call, call->body, "tools", JSON_ARRAY), STR(""), add_tool,
                translation);
    const Json *choice = json_get(call->body, "tool_choice");
    Buffer flat = {0};
    if (has_type(choice, "function") || has_type(choice, "custom"))
        translation_set_forced_tool(translation, flatten_reference(&flat, choice));
    else if (json_type(choice) == JSON_OBJECT)
        call_set_failure(
            call, 400, "tool_choice",
            "tool_choice must be none, auto or required, or name a function or a custom "
            "tool");
    else
        translation_set(translation, "tool_choice", choice);
    buffer_free(&flat);
    translation_set(translation, "parallel_tool_calls",
                    json_get(call->body, "parallel_tool_calls"));
}

// Input

// Chat completions take these parts as they are.
static void add_content(Translation *translation, const Json *content, bool is_output) {
    if (json_type(content) == JSON_STRING)
        translation_add_text(translation, json_string(content));
    else if (json_type(content) != JSON_ARRAY)
        call_set_failure(translation->call, 400, "input",
                         "an item's content or output must be a string or a list of parts");
    JSON_FOR_EACH (part, content) {
        if (is_output && has_type(part, "input_file")) {
            translation_add_omission(translation, STR("file"));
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
    add_content(translation, content, false);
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
    translation_add_call(translation, json_get(item, "call_id"), flatten_reference(&flat, item),
                         buffer_str(&arguments));
    buffer_free(&arguments);
    buffer_free(&flat);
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

static void add_item(Translation *translation, const Json *item) {
    if (has_type(item, "message") || !json_get(item, "type")) {
        add_message(translation, json_string(json_get(item, "role")), json_get(item, "content"));
    } else if (has_type(item, "reasoning")) {
        add_reasoning(translation, item);
    } else if (has_type(item, "function_call") || has_type(item, "custom_tool_call")) {
        add_call(translation, item);
    } else if (has_type(item, "function_call_output") ||
               has_type(item, "custom_tool_call_output")) {
        translation_speak(translation, "tool");
        add_content(translation, json_get(item, "output"), true);
        translation_end_message(translation, json_get(item, "call_id"));
    } else if (!is_hosted_call(item)) {
        call_set_failure(
            translation->call, 400, "input",
            "an item of the type \"%.40s\" is not supported; send messages, reasoning, "
            "calls and their outputs in full",
            json_string(json_get(item, "type")).data);
    }
}

static void add_input(Translation *translation) {
    Call *call = translation->call;
    const Json *instructions = field_of_type(call, call->body, "instructions", JSON_STRING);
    const Json *input = json_get(call->body, "input");
    if (instructions)
        add_message(translation, STR("system"), instructions);
    if (json_type(input) == JSON_STRING)
        add_message(translation, STR("user"), input);
    else if (json_type(input) != JSON_ARRAY || !json_first(input))
        call_set_failure(call, 400, "input",
                         "input must be a string, or a list of at least one item");
    JSON_FOR_EACH (item, input)
        add_item(translation, item);
}

static void refuse_state(Call *call) {
    static const char *const stateful[] = {"previous_response_id", "conversation", "prompt"};
    for (size_t i = 0; i < COUNT_OF(stateful); i++)
        if (json_get(call->body, stateful[i]))
            call_set_failure(call, 400, stateful[i],
                             "%s is not supported, since nothing is stored; send the whole "
                             "conversation as input",
                             stateful[i]);
    field_refuse_true(call, "background");
}

Status responses_translate(Call *call) {
    const Json *body = call->body;
    refuse_state(call);
    if (field_integer(call, body, "top_logprobs", 0, INT_MAX, 0) > 0)
        call_set_failure(call, 400, "top_logprobs",
                         "top_logprobs is not supported here; use /v1/chat/completions");
    Translation translation = {.call = call};
    add_input(&translation);
    add_tools(&translation);
    if (field_integer(call, body, "max_output_tokens", 1, INT_MAX, 0) > 0)
        translation_set(&translation, "max_tokens", json_get(body, "max_output_tokens"));
    translation_set(&translation, "reasoning_effort",
                    json_get(field_of_type(call, body, "reasoning", JSON_OBJECT), "effort"));
    // Its members are those of a response_format that has the schema beside the type.
    translation_set(&translation, "response_format",
                    json_get(field_of_type(call, body, "text", JSON_OBJECT), "format"));
    return translation_finish(&translation);
}
