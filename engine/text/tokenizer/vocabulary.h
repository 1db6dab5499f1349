// The bytes of each token id, and the way back.
#pragma once

#include "engine/text/tokenizer/spec.h"

typedef struct {
    Str bytes; // empty if the id is unused
    bool special;
} TokenInfo;

typedef struct {
    TokenInfo *tokens; // [size]
    int size;
    Token *slots; // [slot_mask + 1], a hash table of ids by their bytes; -1 where free
    size_t slot_mask;
    Arena text;
} Vocabulary;

// Takes the entries and the added tokens. Free the vocabulary even on failure.
Status vocabulary_build(Vocabulary *vocabulary, const TokenizerSpec *spec, Error *error);
void vocabulary_free(Vocabulary *vocabulary);

// Both search the entries only, not the added tokens, and give -1 if there is none.
Token vocabulary_find(const Vocabulary *vocabulary, Str bytes);

// Appends the bytes that `spelling` stands for to `bytes`.
Token vocabulary_find_spelled(const Vocabulary *vocabulary, Str spelling, Buffer *bytes);
