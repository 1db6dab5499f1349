// A text, as the scheduler sees it.
#pragma once

#include "engine/cache/runs.h"

// A run that the sequence skips when it gets there. Its KV is already in place.
typedef struct {
    Range span;
    int slot; // the state at its end, or NO_SLOT
} Graft;

typedef struct Sequence {
    // The caller owns the sequence, and sets these.
    const TokenList *tokens;
    int length; // of `tokens`
    int prompt_count;
    int reusable; // the cache may spare it no more tokens than this, as it needs their logits
    int stored;   // how many the disk tier has
    Digest salt;
    bool may_approximate;
    int *pages;       // with room for the sequence at its longest
    int64_t priority; // lower goes first

    int computed;
    int page_count;
    int slot;
    uint64_t arrival;
    bool running; // it holds a slot and pages
    bool loading; // and the caller is to fill them from `computed` to `stored`
    TAILQ_ENTRY(Sequence) link;

    // While it waits: a running sequence that is about to compute its first `shared` tokens.
    struct Sequence *leader;
    int shared;
    int followers;

    // While it runs.
    bool has_begun;         // a step has taken it since it was admitted
    int last_snapshot;      // as a position, like the rest
    int fork;               // where it leaves the text that the cache knew
    int exact_until, drift; // see Computed
    Graft grafts[MAX_RUNS];
    int graft_count, grafts_done;

    // Tokens of the prompt that it did not compute. They are known from its first step on.
    bool is_counted;
    int reused_exactly, reused_approximately;
} Sequence;

// As much of it as could come from the cache. The last token is always computed, for its logits.
static inline Prefix sequence_prefix(const Sequence *sequence) {
    return (Prefix){sequence->tokens->ids, MIN(sequence->length - 1, sequence->reusable),
                    sequence->salt};
}

// The next `tokens` of a sequence, from `computed` on.
typedef struct {
    Sequence *sequence;
    int tokens;
    const Snapshot *snapshots; // to take on the way, in order
    int snapshot_count;
    int accepted; // drafts that were computed after them, and are kept; the caller sets this
} Assignment;
