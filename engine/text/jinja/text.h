// Text that knows where each of its bytes came from. It is always valid UTF-8.
#pragma once

#include "engine/text/jinja/run.h"

// A zeroed Origin is the template's own text, outside any turn.
typedef struct {
    int message; // counted from 1, or 0 for none
    bool from_request;
    bool in_turn; // `message` is the turn that wrote this, not merely the message that it quotes
} Origin;

// A view of a store that only ever grows, so copies and slices are free and never change. Appending
// to a view that ends where its store does extends the store: `a = a + b` in a loop takes linear
// time. A zeroed Text is empty.
typedef struct {
    struct TextStore *store;
    uint32_t begin, size;
} Text;

// `bytes` must outlive the result, whose store is never extended: threads may share it.
Text text_borrow(Run *run, Str bytes, Origin origin);

// As text_borrow, of a copy in the run's arena.
Text text_copy(Run *run, Str bytes, Origin origin);

Str text_str(Text text);
Text text_slice(Text text, size_t begin, size_t end);
Text text_from(Text text, size_t begin);

// The origin of the byte at `*offset`. Steps over the bytes that share it.
Origin text_next_origin(Text text, size_t *offset);

// For a value computed from the whole text: an origin in the request, if any byte has one.
Origin text_origin(Run *run, Text text);

// During a turn, what is appended becomes part of that turn.
void text_append(Run *run, Text *text, Text tail);
void text_append_str(Run *run, Text *text, Str tail, Origin origin);

// Writes what replaces a character, or nothing to keep it. A replacement inherits its origin.
typedef void Rewrite(int32_t character, Buffer *replacement, void *state);
void text_append_rewritten(Run *run, Text *text, Text tail, Rewrite *rewrite, void *state);

// Byte offsets, or STR_NOT_FOUND.
size_t text_find(Run *run, Text text, Str needle);
size_t text_find_last(Run *run, Text text, Str needle);

// Counts characters.
size_t text_length(Run *run, Text text);

// The offset of the character with this index, or the size if there is none.
size_t text_offset(Run *run, Text text, size_t index);

// Python's str.isspace.
bool is_python_space(int32_t character);

typedef enum {
    SIDE_LEFT = 1,
    SIDE_RIGHT = 2,
    SIDE_BOTH = SIDE_LEFT | SIDE_RIGHT,
} Side;

// Removes any of `characters`, or white space if that is NULL.
Text text_strip(Run *run, Text text, Side side, const Text *characters);

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,       // Python's: a word starts after anything but a letter
    CASE_TITLE_WORDS, // Jinja's: a word starts after white space, a hyphen or an opening bracket
} Case;

Text text_change_case(Run *run, Text text, Case target);
