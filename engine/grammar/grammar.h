// All that a request demands of its answer, as one term.
#pragma once

#include "engine/grammar/schema.h"
#include "engine/types/answer.h"
#include "engine/types/chat.h"

enum {
    GRAMMAR_FUEL = 1 << 24 // to compile one, and at most for one mask
};

typedef struct {
    AnswerForm form;
    const ChatParams *chat;   // or NULL
    const ToolSyntax *syntax; // if that has tools
} GrammarSpec;

// Whether there is a form, a call is due, other tools are barred, or a tool is strict.
bool grammar_spec_binds(GrammarSpec spec);

// Together they append a text that is the same only for demands with the same grammar.
void form_describe(AnswerForm form, Buffer *out);
void calls_describe(GrammarSpec spec, Buffer *out);

// The form and the strict tools can be refused. Of any other tool, a keyword that cannot be
// enforced is passed over.
Status grammar_compile(Terms *terms, GrammarSpec spec, Term *start, Error *error);
