#include "engine/text/chat_variables.h"

#include <strings.h>

#include "engine/text/jinja/value.h"

// A dict in the making. All in it, its keys too, counts as the request's.
typedef struct {
    Run *run;
    Origin origin;
    Dict *dict;
} Fields;

static Fields begin_dict(Fields outer) {
    return (Fields){outer.run, outer.origin, dict_new(outer.run)};
}

static Value stamp(Fields fields, Value value) {
    value.origin = fields.origin;
    return value;
}

static Value string_of(Fields fields, Str text) {
    return stamp(fields, value_string(text_borrow(fields.run, text, fields.origin)));
}

static void set(Fields fields, Str key, Value value) {
    dict_set(fields.run, fields.dict, string_of(fields, key), stamp(fields, value));
}

static void set_text(Fields fields, Str key, Str text) {
    set(fields, key, string_of(fields, text.data ? text : STR("")));
}

static void set_optional(Fields fields, Str key, Str text) {
    if (text.data)
        set_text(fields, key, text);
}

static void set_json(Fields fields, Str key, const Json *json) {
    set(fields, key, value_from_json(fields.run, json, fields.origin));
}

// Appends {"type": type} to the list, and gives it.
static Fields push_typed(Fields outer, List *list, Str type) {
    const Fields item = begin_dict(outer);
    set_text(item, STR("type"), type);
    list_push(outer.run, list, stamp(item, value_dict(item.dict)));
    return item;
}

static Fields begin_function(Fields outer, Str name) {
    const Fields function = begin_dict(outer);
    set(outer, STR("function"), value_dict(function.dict));
    set_text(function, STR("name"), name);
    return function;
}

static Value import_parts(Fields outer, const ChatMessage *message) {
    List list = {0};
    for (size_t i = 0; i < message->part_count; i++) {
        if (message->parts[i].image)
            push_typed(outer, &list, STR("image"));
        else
            set_text(push_typed(outer, &list, STR("text")), STR("text"), message->parts[i].text);
    }
    return value_sequence(VALUE_LIST, list);
}

static Value import_calls(Fields outer, const ChatMessage *message) {
    List list = {0};
    for (size_t i = 0; i < message->tool_call_count; i++) {
        const MessageToolCall *call = &message->tool_calls[i];
        const Fields item = push_typed(outer, &list, STR("function"));
        set_text(item, STR("id"), call->id);
        set(begin_function(item, call->name), STR("arguments"),
            call->arguments ? value_from_json(item.run, call->arguments, item.origin)
                            : value_dict(dict_new(item.run)));
    }
    return value_sequence(VALUE_LIST, list);
}

// `number` counts from 1.
static Value import_message(Run *run, const ChatMessage *message, int number) {
    const Fields fields = {run, {.message = number, .from_request = true}, dict_new(run)};
    fields.dict->message = number;
    set_text(fields, STR("role"), message_role_name(message));
    if (message->part_count > 0)
        set(fields, STR("content"), import_parts(fields, message));
    else
        set_text(fields, STR("content"), message->content);
    set_optional(fields, STR("reasoning_content"), message->reasoning);
    set_optional(fields, STR("name"), message->name);
    set_optional(fields, STR("tool_call_id"), message->tool_call_id);
    if (message->tool_call_count > 0)
        set(fields, STR("tool_calls"), import_calls(fields, message));
    return stamp(fields, value_dict(fields.dict));
}

// As in vLLM, these members come in this order whatever the client's, and no others do.
static Value import_tools(Fields outer, ToolList tools) {
    List list = {0};
    for (size_t i = 0; i < tools.count; i++) {
        const Tool *tool = &tools.items[i];
        const Fields function =
            begin_function(push_typed(outer, &list, STR("function")), tool->name);
        set_optional(function, STR("description"), tool->description);
        if (tool->has_null_description)
            set(function, STR("description"), value_none());
        if (tool->parameters || tool->has_null_parameters)
            set_json(function, STR("parameters"), tool->parameters);
    }
    return tools.count > 0 ? value_sequence(VALUE_LIST, list) : value_none();
}

int template_variable_truth(const Json *variable) {
    const bool is_string = json_type(variable) == JSON_STRING;
    const Str text = is_string ? json_string(variable) : json_number_text(variable);
    const bool is_switch = STR_IS_ANY(json_key(variable), "enable_thinking", "preserve_thinking");
    const bool is_word = strcasecmp(text.data, "true") == 0 || strcasecmp(text.data, "false") == 0;
    return is_switch || is_word ? str_truth(text) : -1;
}

static void set_kwargs(Fields variables, const Json *kwargs) {
    JSON_FOR_EACH (member, kwargs) {
        const int truth = template_variable_truth(member);
        if (truth < 0)
            set_json(variables, json_key(member), member);
        else
            set(variables, json_key(member), value_bool(truth));
    }
}

typedef struct {
    const Chat *chat;
    const Json *defaults;
} Source;

// Each wins over those before it.
static void define(Run *run, const void *source, Dict *dict) {
    const Chat *chat = ((const Source *)source)->chat;
    const Fields variables = {run, {.from_request = true}, dict};
    set_kwargs(variables, ((const Source *)source)->defaults);
    if (chat->thinking != THINKING_DEFAULT)
        set(variables, STR("enable_thinking"), value_bool(chat->thinking == THINKING_ON));
    if (chat->reasoning_effort)
        set_text(variables, STR("reasoning_effort"), str_from(chat->reasoning_effort));
    set_kwargs(variables, chat->template_kwargs);
    if (chat->documents)
        set_json(variables, STR("documents"), chat->documents);
    set(variables, STR("tools"), import_tools(variables, chat->tools));

    const Fields own = {run, .dict = dict};
    List messages = {0};
    for (size_t i = 0; i < chat->message_count; i++)
        list_push(run, &messages, import_message(run, &chat->messages[i], (int)i + 1));
    set(own, STR("messages"), value_sequence(VALUE_LIST, messages));
    set(own, STR("add_generation_prompt"), value_bool(chat->add_generation_prompt));
}

Status chat_render(const ChatTemplate *template, const Chat *chat, const Json *defaults,
                   RenderedChat *rendered, Error *error) {
    const Source source = {chat, defaults};
    return chat_template_render(template, (TemplateInputs){define, &source}, rendered, error);
}
