// Regular expressions in the syntax of JSON Schema, which is JavaScript's.
#pragma once

#include "engine/grammar/characters.h"

typedef enum {
    MATCH_WHOLE,
    MATCH_ANYWHERE,
} Anchoring;

// The texts that `pattern` matches. The term is not yet pruned. Back references, lookbehind, word
// boundaries and flags are STATUS_UNSUPPORTED.
Status pattern_compile(Terms *terms, Str pattern, Spelling spelling, Anchoring anchoring,
                       Term *term, Error *error);

// For the program's own patterns, which are valid and match as a whole.
Term pattern_term(Terms *terms, Spelling spelling, const char *pattern);
