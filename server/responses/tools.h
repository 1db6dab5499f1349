// The tools of a Responses request, and the plain functions that the model sees in their place.
#pragma once

#include "server/chat/tools.h"

// A custom tool takes free text. The model sees a function with this one parameter.
#define CUSTOM_INPUT "input"

// What the model calls the search for further tools, which the client runs.
#define TOOL_SEARCH "tool_search"

typedef enum {
    TOOL_FUNCTION,
    TOOL_CUSTOM,
    TOOL_SEARCH_BY_CLIENT,
} ClientToolKind;

// It borrows from the request.
typedef struct {
    ClientToolKind kind;
    Str name;
    Str space; // its namespace, or empty
    const Json *definition;
    Str space_description;
    Buffer flat_name;   // what the model calls it
    Json *usual_schema; // owned; made if the tool has none that the model could use
} ClientTool;

// Zeroed, it is empty and ready.
typedef struct {
    ClientTool *items;
    size_t count, capacity;
    size_t definitions; // that have been read, with those that were replaced
    const Json *hosted; // the last that was passed over, or NULL
} ClientTools;

// Adds a list of tools. One that has the name of an earlier one takes its place. Unless `names` is
// NULL, it gets a line with each one's flat name.
void client_tools_add(ClientTools *tools, Call *call, const Json *list, Buffer *names);

// What the model sees of them, which borrows from them; and the request's tool_choice.
ToolList client_tools_as_functions(ClientTools *tools, Call *call);
ToolChoice client_tools_read_choice(const ClientTools *tools, Call *call);

// The tool that the model calls `flat_name`. If there is none, a function that borrows that name.
ClientTool client_tools_find(const ClientTools *tools, Str flat_name);

void client_tools_free(ClientTools *tools);

// The flat name of the tool that a call or a choice names. It is kept in `arena`.
Str client_tool_flatten(Arena *arena, const Json *reference);
