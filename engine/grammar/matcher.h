// One grammar over one vocabulary: which tokens may come next. It remembers the masks that were
// hard to find. For one thread at a time.
#pragma once

#include "engine/grammar/grammar.h"
#include "engine/grammar/lexicon.h"

enum {
    KEPT_MASKS = 256
};

typedef struct {
    const Lexicon *lexicon;
    Terms terms;
    Term start;
    Term plain_character, plain_text;
    Term kept_states[KEPT_MASKS];
    uint64_t *kept_masks[KEPT_MASKS];
    size_t masks_kept; // so far; the oldest makes way

    // The last mask that was computed. If the fuel ran out, the next call for its state goes on.
    uint64_t *draft;
    TrieWalk plain_walk, other_walk;
    bool is_paused;
} Matcher;

// Borrows `lexicon`. Free the matcher even on failure.
Status matcher_init(Matcher *matcher, const Lexicon *lexicon, GrammarSpec spec, Error *error);
Matcher matcher_copy(const Matcher *matcher);
void matcher_free(Matcher *matcher);

// About the memory that it holds.
size_t matcher_bytes(const Matcher *matcher);

// TERM_NONE if the token is not allowed.
Term matcher_advance(Matcher *matcher, Term state, Token id);

// Fills `mask`, of the lexicon's size. It is empty if the terms are exhausted. Gives the worth in
// fuel of its walk through the vocabulary, which the terms are not charged for.
size_t matcher_fill_mask(Matcher *matcher, Term state, uint64_t *mask);
