// Byte-pair encoding of one piece of text.
#pragma once

#include "engine/text/tokenizer/vocabulary.h"

typedef struct {
    const Vocabulary *vocabulary;
    Token byte_tokens[256]; // -1 for a byte that has none
    struct Merge *merges;   // [merge_mask + 1], a hash table by pair
    size_t merge_mask;
    bool ignore_merges;
} Bpe;

// One thread's working memory, reused from piece to piece. A zeroed one is ready.
typedef struct {
    struct Symbol *symbols;
    uint64_t *queue;
    size_t symbol_capacity, queue_size, queue_capacity;
} BpeScratch;

// Borrows `vocabulary`. Free the Bpe even on failure.
Status bpe_build(Bpe *bpe, const Vocabulary *vocabulary, const TokenizerSpec *spec, Error *error);
void bpe_free(Bpe *bpe);

// Appends to `tokens`, in O(n log n) for a piece of n < 2^31 bytes. It never joins bytes into a
// special token.
void bpe_encode(const Bpe *bpe, Str piece, BpeScratch *scratch, TokenList *tokens);
void bpe_scratch_free(BpeScratch *scratch);
