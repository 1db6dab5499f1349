// Matches markup in text that is still being written. A match that runs into the end of the text
// marks the scanner as starved, and whatever was concluded must then wait for more. That one rule
// makes the parsers' results independent of how a reply is split.
#pragma once

#include "engine/base/str.h"

typedef struct {
    Str rest;
    bool is_last; // no more text will come
    bool starved;
} Scanner;

// These step over what they match. One that fails leaves `rest` as it was.
bool scan_literal(Scanner *scanner, Str literal);
bool scan_one_of(Scanner *scanner, const char *bytes);

// A text of bounded length, perhaps empty, that holds none of `marks`.
Str scan_name(Scanner *scanner, const char *marks);

// `opening`, a name of bounded length, and '>'.
bool scan_named_tag(Scanner *scanner, Str opening, Str *name);

// Steps over a bounded run of white space, so that little text is ever looked at twice.
void scan_space(Scanner *scanner);

bool scan_end(Scanner *scanner);

// Steps over one byte, and all that follows it before the next of `marks`.
Str scan_text(Scanner *scanner, const char *marks);
