// UTF-8 validation and repair.
#pragma once

#include "engine/base/memory.h"

enum {
    UTF8_INVALID = -1,
    UTF8_INCOMPLETE = -2, // a valid start, cut off by the end of the text
    UTF8_REPLACEMENT = 0xFFFD,
};

// Reads the character at `*offset`, which is inside `text`, and steps over it. A bad sequence is
// stepped over as Python and Rust do: its longest valid prefix, or else one byte.
int32_t utf8_next(Str text, size_t *offset);

void utf8_append(Buffer *out, int32_t code_point);
bool utf8_is_valid(Str text);

// Appends `text` with U+FFFD for each bad sequence.
void utf8_append_repaired(Buffer *out, Str text);
Str utf8_copy_repaired(Arena *arena, Str text);

// The size of `text` without an incomplete last character.
size_t utf8_complete_size(Str text);

Str utf8_skip_bom(Str text);

// C0 and C1 controls, and the characters that end a line or turn the direction of text.
bool utf8_is_control(int32_t code_point);

// Replaces control characters and bad bytes with '?', for messages that quote outside input.
void utf8_make_printable(char *line);
