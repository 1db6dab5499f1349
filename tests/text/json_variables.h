// Gives a template any JSON as its variables, so that the language is tested on more than a Chat
// can hold.
#pragma once

#include "engine/text/chat_template.h"
#include "engine/text/jinja/value.h"

typedef struct {
    const Json *messages, *tools, *others;
    bool add_generation_prompt;
} JsonVariables;

static inline void define_json_variables(Run *run, const void *source, Dict *dict) {
    const JsonVariables *given = source;
    const Origin request = {.from_request = true};
    JSON_FOR_EACH (member, given->others)
        dict_set(run, dict, value_literal(run, json_key(member)),
                 value_from_json(run, member, request));
    List messages = {0};
    JSON_FOR_EACH (item, given->messages) {
        const Origin origin = {.message = (int)messages.count + 1, .from_request = true};
        const Value message = value_from_json(run, item, origin);
        if (message.kind == VALUE_DICT)
            message.dict->message = origin.message;
        list_push(run, &messages, message);
    }
    dict_set(run, dict, value_literal(run, STR("messages")), value_sequence(VALUE_LIST, messages));
    dict_set(run, dict, value_literal(run, STR("tools")),
             value_from_json(run, given->tools, request));
    dict_set(run, dict, value_literal(run, STR("add_generation_prompt")),
             value_bool(given->add_generation_prompt));
}

static inline Status render_json(const ChatTemplate *template, JsonVariables variables,
                                 RenderedChat *rendered, Error *error) {
    const TemplateInputs inputs = {define_json_variables, &variables};
    return chat_template_render(template, inputs, rendered, error);
}
