// A request's tools, and which of them the model may call. What is wrong fails the call.
#pragma once

#include "server/api/fields.h"

enum {
    MAX_TOOLS = 1024
};

// Room for `count` tools, in the call's arena. Empty if they are too many.
ToolList tools_create(Call *call, size_t count);

// Once they are filled in. In errors, `path` leads to a tool's members, and `schema` names one.
void tools_check(Call *call, ToolList tools, const char *path, const char *schema);

// A tool with the "description" and "strict" of `definition`. `notes` follow the description.
Tool tool_describe(Call *call, Str name, const Json *definition, Str notes);

typedef enum {
    TOOL_CHOICE_AUTO,
    TOOL_CHOICE_NONE,
    TOOL_CHOICE_REQUIRED,
    TOOL_CHOICE_NAMED,
    TOOL_CHOICE_UNKNOWN,
} ToolChoiceMode;

// Zeroed, it leaves all to the model.
typedef struct {
    ToolChoiceMode mode;
    Str name;         // of TOOL_CHOICE_NAMED
    bool single_call; // no parallel ones

    // The prompt has all the tools, but only these may be called. NULL allows any.
    Str *allowed;
    size_t allowed_count;
} ToolChoice;

// From "auto", "none", "required" or NULL.
ToolChoiceMode tool_choice_mode(const Json *word);

// Begins the choice that {"mode", "tools"} stands for, with room for an allowed name for each of
// its tools and `extra` more. Gives those tools, for the dialect to name.
const Json *tool_choice_allow(Call *call, ToolChoice *choice, const Json *allowance, size_t extra);

// Sets the members of `params` that concern tools.
void tool_choice_apply(Call *call, const ToolChoice *choice, ToolList tools, ChatParams *params);
