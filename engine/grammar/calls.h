// The tool calls of a reply, as a term.
#pragma once

#include "engine/grammar/schema.h"
#include "engine/types/chat.h"

// One call, and more unless `params` forbid that.
typedef struct {
    Term wrapped;
    Term bare; // JSON without tags, which is read as calls only if it is the whole answer
} Calls;

// Refuses a strict tool whose schema cannot be enforced, by name.
Status compile_calls(Terms *terms, const ToolSyntax *syntax, const ChatParams *params, Calls *calls,
                     Error *error);

// Text in which nothing would be read as a call.
Term compile_prose(Terms *terms, const ToolSyntax *syntax, const ToolList *tools);
