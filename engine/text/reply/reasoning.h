// Finds where a reply's reasoning begins and ends. The step thread steers by one of these, and the
// reply parser reads by another that is given the same tokens, so the two cannot disagree.
//
//   </think>                        ends the reasoning
//   that the server writes          always
//   as its token, not quoted        at once
//   in ordinary tokens, not quoted  if a blank line or the end of the reply follows
//   in an open quotation            if that proves never to be closed
//
// Until then the last kind is in doubt. A blank line after it, as templates have, tells against a
// quotation, unless that has a <think> too. It ends a span. In a fence it keeps the tag in doubt
// even past a closing line, which may be the answer's, until a later tag or the reply's end
// decides, or the budget runs out. A grammar cannot wait for that, and takes the tag at its word.
#pragma once

#include "engine/text/reply/quotation.h"

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"

typedef enum {
    REASONING_OVER, // or there is none
    REASONING_MAY_BEGIN,
    REASONING_GOES_ON,
} ReasoningPhase;

typedef enum {
    TOKEN_ORDINARY,
    TOKEN_THINK_CLOSE,
    TOKEN_FORCED_CLOSE, // the same, written by the server
} TokenRole;

static inline TokenRole token_role(bool is_close, bool is_forced) {
    return is_forced ? TOKEN_FORCED_CLOSE : is_close ? TOKEN_THINK_CLOSE : TOKEN_ORDINARY;
}

// A </think>, or with `exists` false none.
typedef struct {
    bool exists;
    size_t begin, end; // in the reply's bytes
    int tokens;        // of reasoning before it
    bool in_fence, is_paired, has_blank_line, has_closer;
} ThinkTag;

// Begin with {.phase, .has_budget, .budget, .must_answer}. It owns nothing, and may be copied.
typedef struct {
    ReasoningPhase phase;
    bool has_budget;
    int budget;       // of tokens
    bool must_answer; // under a grammar, so no token may hold both markup and some of the answer

    bool has_opener; // the reply began with <think>
    size_t size;     // of the bytes so far
    int tokens;
    Quotation quotation;
    size_t open_matched, close_matched; // the bytes of each tag that the text ends with
    bool quotes_opener;                 // the open quotation has a <think> that is not closed
    ThinkTag last;                      // with at most a line break after it
    ThinkTag doubt;
    ThinkTag close; // once the reasoning is over
} Reasoning;

void reasoning_add(Reasoning *reasoning, Str bytes, TokenRole role);

static inline bool reasoning_is_spent(const Reasoning *reasoning) {
    return reasoning->has_budget && reasoning->tokens >= reasoning->budget;
}

// After the reply's last token. The reasoning goes on if nothing has ended it.
void reasoning_finish(Reasoning *reasoning, bool is_cut);

// The reply's bytes and tokens that are sure to come before the reasoning's end.
size_t reasoning_sure_size(const Reasoning *reasoning);
int reasoning_sure_tokens(const Reasoning *reasoning);

static inline bool is_think_tag(Str text) {
    return str_is(text, THINK_OPEN) || str_is(text, THINK_CLOSE);
}

static inline bool is_line_breaks(Str text) {
    for (size_t at = 0; at < text.size; at++)
        if (text.data[at] != '\n')
            return false;
    return true;
}
