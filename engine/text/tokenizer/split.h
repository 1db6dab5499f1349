// The pre-tokenizer's step: a pattern cuts text into its matches and the gaps between them.
#pragma once

#include "engine/base/str.h"

typedef struct SplitPattern SplitPattern;

// `source` is in Oniguruma's syntax. A construct that PCRE2 would read differently is refused.
Status split_pattern_compile(Str source, SplitPattern **pattern, Error *error);
void split_pattern_free(SplitPattern **pattern);

// One thread's use of a pattern, which it borrows.
typedef struct Splitter Splitter;

Splitter *splitter_new(const SplitPattern *pattern);
void splitter_free(Splitter **splitter);

// Borrows `text`, which is valid UTF-8.
void splitter_start(Splitter *splitter, Str text);

// The piece is empty only at the end of the text.
Status splitter_next(Splitter *splitter, Str *piece, Error *error);
