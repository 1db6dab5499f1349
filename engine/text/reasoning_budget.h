// The tokens that a chat reply is made to write: the end of reasoning that has used up its budget,
// or that would leave out an answer which the request demands, and the line breaks after that.
#pragma once

#include "engine/text/reply/reasoning.h"
#include "engine/text/tokenizer/tokenizer.h"

// A zeroed ReasoningBudget forces nothing. It owns nothing, and a copy may be advanced, to look
// past some drafts.
typedef struct {
    Reasoning reasoning;
    const Tokenizer *tokenizer;
    bool skips_special_tokens; // as the reply's reader does
    Token think_open, think_close;

    const TokenList *transition; // from a budget's end to the </think>
    size_t transited;            // of those, the first
    const TokenList *opening;    // of the answer
    size_t unwritten;            // of those, the last; 0 until they are due
} ReasoningBudget;

// Whether </think> is to be written in place of a token, which would end the reply if `is_stop`.
bool reasoning_budget_forces_close(const ReasoningBudget *budget, bool is_stop);

// Otherwise, the token to write in place of `sampled`.
Token reasoning_budget_choose(const ReasoningBudget *budget, Token sampled);

// Whether the next token can be a part of the answer, and not of the reasoning or its markup.
static inline bool reasoning_budget_may_answer(const ReasoningBudget *budget) {
    return budget->reasoning.phase != REASONING_GOES_ON && budget->unwritten == 0;
}

// True if the token is a part of the answer.
bool reasoning_budget_advance(ReasoningBudget *budget, Token written, bool is_forced_close);
