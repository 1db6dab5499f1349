// Reads on from a tag in an open quotation, until it is known whether the calls that begin there
// are quoted, or real ones after a fence or a backtick that is never closed.
//
// Backticks in a call's arguments count only if the call proves not to be whole, as when the
// quotation shows just its beginning.
#pragma once

#include "engine/text/reply/quotation.h"
#include "engine/text/reply/tool_call.h"

typedef enum {
    LOOKAHEAD_UNDECIDED, // more text is needed
    LOOKAHEAD_QUOTED,
    LOOKAHEAD_UNCLOSED,
} LookaheadResult;

// Begin with {.call = {.syntax, .tools}}. One serves for a whole reply. Places are in its bytes.
typedef struct {
    bool is_active; // it has begun, and has not ended
    LookaheadResult result;
    size_t begin, end;   // of the text that has been read, which a result is about
    Quotation quotation; // at `end`

    ToolCall call;
    bool in_call, has_call, has_lapsed;
    size_t call_begin;
    enum {
        FAR_FROM_CALL,
        ON_LINE_OF_CALL,
        BELOW_CALL, // with only white space on the lines since
    } distance;
    size_t plain_end; // of the last call that was not whole. No text is tried as a call twice
} Lookahead;

void lookahead_begin(Lookahead *lookahead, Quotation quotation, size_t place);

// `text` is all from `begin` on.
LookaheadResult lookahead_read(Lookahead *lookahead, Str text, bool is_last);
