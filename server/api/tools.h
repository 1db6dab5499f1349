// A request's "tools", "tool_choice" and "parallel_tool_calls", which are in OpenAI's form.
#pragma once

#include "server/api/fields.h"

enum {
    MAX_TOOLS = 1024
};

// Checks the tools, and writes them as the template is to see them. Writes nothing if there are
// none.
Status tools_write(Call *call, Buffer *json);

// Sets the members of `params` that concern tools.
void tools_read_choice(Call *call, ChatParams *params);

// Once the prompt has all the tools: removes from the body, and so from the params, those that a
// tool_choice of the type allowed_tools does not list.
Status tools_keep_allowed(Call *call);
