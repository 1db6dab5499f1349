// Numbers as a command line has them. Each error names the flag, and its range.
#pragma once

#include "engine/flags/flag.h"

Status flag_parse_whole(const Flag *flag, const char *text, int64_t *whole, Error *error);
Status flag_parse_float(const Flag *flag, const char *text, float *number, Error *error);

// Whether a word is such as G or GiB.
bool is_unit_of_bytes(const char *word);

// Appends `text` without the underscores that stand between digits, as in 32_768.
void drop_digit_separators(Buffer *out, Str text);
