// The ways in which models write tool calls. The reply parser, the grammar and the history all go
// by one record, so a further syntax with a JSON body needs no more than that.
#pragma once

#include "engine/types/chat.h"

typedef enum {
    BODY_XML,       // <function=NAME>, a <parameter=KEY> block for each argument, and </function>
    BODY_JSON,      // {"name": NAME, "arguments": {...}}
    BODY_JSON_LIST, // a list of such objects, which holds all the calls of a turn
} CallBody;

#define FUNCTION_OPEN "<function"

typedef struct {
    const char *open, *close; // `close` may be empty. Either may be a special token
} CallTags;

typedef struct ToolSyntax {
    const char *name, *alias; // for --tool-call-parser, as in vLLM; `alias` may be NULL
    const char *sign;         // in the prompts of a template that has this syntax
    CallBody body;
    CallTags tags;       // around each body
    CallTags other_tags; // that are read too, but never written; or NULLs
    const char *padding; // inside the tags, and between one pair and the next
} ToolSyntax;

// It ends with one that has no name.
extern const ToolSyntax tool_syntaxes[];

// Both give NULL if there is none.
const ToolSyntax *tool_syntax_named(const char *name);
const ToolSyntax *tool_syntax_shown_in(Str prompt);

// Appends them as "a, b or c".
void tool_syntax_list_names(Buffer *out);

bool tool_syntax_has_tag(const ToolSyntax *syntax, Str text);

// Takes calls piece by piece, since only markup may spell a special token.
typedef struct {
    void (*write)(void *context, Str text, bool is_markup);
    void *context;
} CallWriter;

// Writes a call with placeholders, to show the syntax to a model that does not know it.
void tool_syntax_write_example(const ToolSyntax *syntax, CallWriter writer);

// Writes a message's "tool_calls" as the model would have.
void tool_syntax_write_calls(const ToolSyntax *syntax, const ChatMessage *message,
                             CallWriter writer);
