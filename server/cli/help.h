// What --help, the man page and the completions say of a flag.
#pragma once

#include "engine/flags/flag.h"

// Appends its help, its choices and its default.
void help_describe(const Flag *flag, Buffer *out);

// `groups` ends with NULL.
void help_print(const FlagGroup *const *groups);

// Appends `text`, broken between words, to a line that has reached `column`. Further lines begin
// at `margin`. A space comes before each word.
void help_wrap(Buffer *out, const char *text, size_t column, size_t margin, size_t width);
