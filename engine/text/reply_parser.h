// Reads a chat reply, token by token, into reasoning, content and tool calls. The result does not
// depend on how the bytes are split.
#pragma once

#include "engine/engine.h"
#include "engine/text/tool_syntax.h"

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"

typedef struct ReplyParser ReplyParser;

// Where the prompt leaves off.
typedef enum {
    START_ANSWER,
    START_THINKING,
    START_EITHER, // the reply thinks if it begins with <think>
} ReplyStart;

// Takes the request's stop strings and its ChatRules. `think_close` is the token for </think>.
// Without tools, `syntax` may be NULL.
ReplyParser *reply_parser_create(const Request *request, const ToolSyntax *syntax, ReplyStart start,
                                 Token think_close);
void reply_parser_free(ReplyParser **parser);

// For a reply whose answer follows a grammar, so that nothing else is taken for a part of it:
// reasoning ends only with its token, and has no drafts; and an answer in a form holds no calls.
void reply_parser_trust_grammar(ReplyParser *parser);

// Whether it needs the text of a special token, even where the request skips those.
bool reply_parser_reads_tag(const ReplyParser *parser, Str spelling);

// `bytes` are those of the event's token. Reads the event's `token` and `finish`, and sets its text
// and pieces. If a stop string or the only call allowed ends the reply, it sets `finish` too.
void reply_parser_add(ReplyParser *parser, Str bytes, bool may_stop, Event *event);
