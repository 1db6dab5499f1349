// Speculation's two passes, which come before and after a forward pass that checks drafts.
#pragma once

#include "engine/model/replica.h"

// One sequence's wish for drafts from the MTP head.
typedef struct {
    const int *pages;    // up to the last draft
    int position;        // of the last token that it has computed
    int rope_lag;        // how far behind that its images have left RoPE
    const float *hidden; // [hidden_size]: what replica_commit gave for that token
    int depth;
    Token *tokens; // [1 + depth]: the token that follows it, and then room for the drafts
    float *logits; // [depth] gets the drafts' own, unless it is NULL
} DraftRequest;

typedef struct {
    const DraftRequest *requests; // at most HEAD_ROWS, the deepest first
    int count;
    // A bit for each PANEL_ROWS tokens. Beyond the config's draft_vocabulary, only those that are
    // marked can be drafted.
    const uint64_t *marks;
} Drafting;

static inline size_t draft_mark_words(int vocab_size) {
    return CEIL_DIV(vocab_size, 64 * PANEL_ROWS);
}

static inline void draft_mark(uint64_t *marks, Token token) {
    marks[token / PANEL_ROWS / 64] |= UINT64_C(1) << token / PANEL_ROWS % 64;
}

// Greedy drafts.
void replica_draft(const Replica *replica, const Drafting *drafting);

// What has become of one segment.
typedef struct {
    int accepted;  // of its drafts
    float *hidden; // [hidden_size] gets that of its last accepted row, unless it is NULL
} Outcome;

// Call it straight after replica_forward, with the same batch. It takes the recurrent states
// through the accepted drafts. With `following`, which is the batch with each token replaced by the
// next one of its text, it also extends the MTP head's KV.
void replica_commit(const Replica *replica, const Batch *batch, const Outcome *outcomes,
                    const Batch *following);
