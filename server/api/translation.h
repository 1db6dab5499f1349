// Rewrites the body of another API's request as that of a chat completion.
#pragma once

#include "server/api/fields.h"

// Begin with {.call = call}. Each buffer is JSON with a comma after each item.
typedef struct {
    Call *call;
    Buffer members, messages, tools;

    // Of the message in progress.
    const char *role; // NULL if there is none
    Buffer parts, calls;
    Buffer reasoning; // plain text
} Translation;

static inline bool has_type(const Json *object, const char *type) {
    return str_is(json_string(json_get(object, "type")), type);
}

// Sets a member of the new body, unless `value` is NULL.
void translation_set(Translation *translation, const char *name, const Json *value);

void translation_set_schema(Translation *translation, const Json *schema);
void translation_set_forced_tool(Translation *translation, Str name);

typedef struct {
    Str name;
    const Json *tool; // has the description, and "strict"
    Str notes;        // follow the description
    const Json *schema;
    const char *usual_schema; // JSON text, for a NULL schema; or NULL
} ToolTranslation;

void translation_add_tool(Translation *translation, ToolTranslation tool);

// Begins a message, unless the one in progress has this role.
void translation_speak(Translation *translation, const char *role);
void translation_add_text(Translation *translation, Str text);

// In place of a part of a tool's result that the model cannot read. To refuse it would end the
// conversation, since a client sends the result again with every turn.
void translation_add_omission(Translation *translation, Str type);

// `arguments` is JSON text.
void translation_add_call(Translation *translation, const Json *id, Str name, Str arguments);

// `call_id` is that of a tool's result, or NULL.
void translation_end_message(Translation *translation, const Json *call_id);

// Makes the translation the call's body, with the sampling fields and Tessera's extensions that the
// original has, unless the call has failed. Frees the translation.
Status translation_finish(Translation *translation);
