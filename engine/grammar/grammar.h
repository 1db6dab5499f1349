// All that a request demands of its answer, as one term.
#pragma once

#include "engine/answer.h"
#include "engine/chat.h"
#include "engine/grammar/schema.h"

enum {
    GRAMMAR_FUEL = 1 << 24 // to compile one, and at most for one mask
};

typedef struct {
    AnswerForm form;
    const ChatRules *chat;    // or NULL
    const ToolSyntax *syntax; // if that has tools
} Demand;

// Whether there is a form, a call is due, other tools are barred, or a tool is strict.
bool demand_binds(Demand demand);

// Together they append a text that is the same only for demands with the same grammar.
void form_describe(AnswerForm form, Buffer *out);
void calls_describe(Demand demand, Buffer *out);

// The form and the strict tools can be refused. Of any other tool, a keyword that cannot be
// enforced is passed over.
Status grammar_compile(Terms *terms, Demand demand, Term *start, Error *error);
