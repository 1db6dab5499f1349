// A vocabulary, arranged for finding all the tokens that a term allows. Immutable once made.
//
// Inside a string nearly every token is allowed, and to try each would take milliseconds. So the
// plain ones, which no string needs to escape and which begin no tag, are kept apart, with a mask
// for each length.
#pragma once

#include "engine/grammar/terms.h"
#include "engine/text/tokenizer/tokenizer.h"

#define PLAIN_CHARACTER "[^\\0-\\x1f\"\\\\<\\u2028\\u2029]"

enum {
    LONGEST_TOKEN = 255, // bytes; a longer one is never allowed

    // To a term, a special token is this byte and then its spelling. No text holds the byte, so
    // such a token is allowed only where a term asks for it.
    SPECIAL_MARK = 0xFF,
};

// In depth-first order.
typedef struct {
    uint32_t end; // of its subtree
    Token token;  // that ends here, or -1
    uint8_t byte;
    uint8_t depth; // bytes before this one
} TrieNode;

typedef struct {
    TrieNode *nodes;
    size_t count, capacity;
} Trie;

typedef struct {
    const Tokenizer *tokenizer;
    size_t mask_words; // a mask has a bit for each token
    Trie plain, other;
    uint32_t longest_plain; // in characters
    uint64_t *plain_masks;  // [longest_plain + 1][mask_words]: of up to so many characters
} Lexicon;

static inline void mask_add(uint64_t *mask, Token id) {
    mask[id / 64] |= UINT64_C(1) << id % 64;
}

// Whether any term can allow the token.
bool lexicon_has(const Tokenizer *tokenizer, Token id);

// Borrows `tokenizer`.
Lexicon lexicon_create(const Tokenizer *tokenizer);
void lexicon_free(Lexicon *lexicon);

// Begin with {.states = {state}}.
typedef struct {
    size_t at;
    Term states[LONGEST_TOKEN + 1]; // by depth
} TrieWalk;

// Adds the tokens that may follow the state to `mask`. If the terms run out, it can go on later.
// Gives the number of nodes that it has tried.
size_t trie_add_allowed(const Trie *trie, Terms *terms, TrieWalk *walk, uint64_t *mask);
