// OpenAI's Responses API, without stored responses.
#pragma once

#include "server/api/call.h"

// A custom tool takes free text. The model sees a function with this one parameter.
#define CUSTOM_INPUT "input"

// Makes the call's body that of a chat completion.
Status responses_translate(Call *call);

// A tool as the client knows it.
typedef struct {
    Str name;
    Str space; // its namespace, or empty
    bool is_custom;
} ClientTool;

// The tool that the model calls `name`. It borrows from the call, or from `name`.
ClientTool responses_find_tool(const Call *call, Str name);
