// Sets of characters, and the bytes that spell them.
#pragma once

#include "engine/base/sizes.h"
#include "engine/grammar/terms.h"

enum {
    CODE_POINTS = 0x110000
};

// Each gives a character one spelling, so that the complement of a term is that of its texts.
typedef enum {
    SPELL_RAW,  // UTF-8
    SPELL_JSON, // as json_write_string has it between the quotes
} Spelling;

// Ranges of code points, in any order. A zeroed CharSet is empty and ready.
typedef struct {
    Range *ranges;
    size_t count, capacity;
} CharSet;

void charset_add(CharSet *set, int first, int last);

// Adds a general category, such as L or Nd. False if there is none of that name.
bool charset_add_category(CharSet *set, Str name);

void charset_invert(CharSet *set);

// Both free the set that they are given last.
void charset_merge(CharSet *set, CharSet *other);
Term charset_term(Terms *terms, Spelling spelling, CharSet *set);

Term term_any_character(Terms *terms, Spelling spelling);
