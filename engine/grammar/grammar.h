// All that a request demands of its answer, as one term.
#pragma once

#include "engine/answer.h"
#include "engine/chat.h"
#include "engine/grammar/terms.h"

enum {
    GRAMMAR_FUEL = 1 << 24 // to compile one, and at most for one mask
};

typedef struct {
    AnswerForm form;
    const ChatRules *chat; // or NULL
} Demand;

// Whether there is a form, a call is due, or a tool is strict.
bool demand_binds(Demand demand);

// Appends a text that is the same only for demands with the same grammar.
void demand_describe(Demand demand, Buffer *out);

Status grammar_compile(Terms *terms, Demand demand, Term *start, Error *error);
