// Reads a chat reply, token by token, into reasoning, content and tool calls. The result does not
// depend on how the bytes are split.
#pragma once

#include "engine/text/reply/reasoning.h"
#include "engine/text/reply/tool_syntax.h"
#include "engine/types/event.h"
#include "engine/types/request.h"

typedef struct ReplyParser ReplyParser;

// Where the prompt leaves off.
typedef enum {
    START_ANSWER, // as START_EITHER, unless the answer must be calls or have a form
    START_THINKING,
    START_EITHER, // the reply thinks if it begins with <think>
    START_PLAIN,  // the answer has begun, or the model has no such tag
} ReplyStart;

// What the parser begins with, and so what steers the reply must.
Reasoning reply_reasoning_at(const Request *request, ReplyStart start, bool has_grammar);

// Takes the request's stop strings and its ChatParams. `think_close` is the token for </think>.
// Without tools, `syntax` may be NULL.
ReplyParser *reply_parser_create(const Request *request, const ToolSyntax *syntax, ReplyStart start,
                                 Token think_close);
void reply_parser_free(ReplyParser **parser);

// Before the first token, if the prompt ends in a quotation.
void reply_parser_resume(ReplyParser *parser, Quotation quotation);

// Whether a grammar allows some calls as an answer. It is asked only with the reply's last token.
typedef struct {
    bool (*allows)(void *context, Str calls);
    void *context;
} CallCheck;

// For a reply whose answer follows a grammar, so that nothing else is taken for a part of it: the
// reasoning has no drafts, and calls that were written free of the grammar must pass `check`.
void reply_parser_trust_grammar(ReplyParser *parser, CallCheck check);

// Whether it needs the text of a special token, even where the request skips those.
bool reply_parser_reads_tag(const ReplyParser *parser, Str spelling);

// `bytes` are those of the event's token. Reads the event's `token`, `is_forced_close` and
// `finish`, and sets its text and all that it has with ChatParams. If a stop string or the only
// call allowed ends the reply, it sets `finish` too.
void reply_parser_add(ReplyParser *parser, Str bytes, bool may_stop, Event *event);
