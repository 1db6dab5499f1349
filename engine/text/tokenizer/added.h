// Finds added tokens in text: the leftmost first, and there the longest.
#pragma once

#include "engine/text/tokenizer/spec.h"

// A trie of spellings. A zeroed one is empty and ready.
typedef struct {
    struct AddedNode *by_first_byte[256];
    Arena nodes;
    bool skips_special; // a search never finds those
} AddedTrie;

// Adding a token again replaces its flags.
Status added_insert(AddedTrie *trie, AddedToken token, Error *error);
void added_free(AddedTrie *trie);

// The token with exactly this spelling, or -1.
Token added_find(const AddedTrie *trie, Str spelling);

typedef struct {
    Str text;
    size_t offset; // of `text` in what the plain ranges count from
    const PlainRange *plain;
    size_t plain_count;
    bool normalized; // which of the two kinds of added token to look for
} AddedSearch;

// The index of the first plain range that ends after byte `at` of the text.
size_t added_first_range(const AddedSearch *search, size_t at);

// Steps over the next token, and gives the text before it. If there is none, that is all the rest,
// and the result is -1.
Token added_next(const AddedTrie *trie, AddedSearch *search, Str *before);
