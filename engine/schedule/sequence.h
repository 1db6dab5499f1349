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
    bool stalled; // its reader is behind, so it gets no tokens, and gives way to any other
    TAILQ_ENTRY(Sequence) link;

    bool planned; // it has an assignment that has not been advanced
    bool paused;  // in a pass that is part of the way through the layers
    int ahead;    // the tokens that this part is worth

    int expected;  // while it waits: the tokens that it would find in the cache
    int overtaken; // and how many were admitted ahead of it, when it was the oldest prompt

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

static inline bool sequence_goes_before(const Sequence *a, const Sequence *b) {
    return a->priority != b->priority ? a->priority < b->priority : a->arrival < b->arrival;
}

// The tokens that it has yet to compute.
static inline int sequence_left(const Sequence *sequence) {
    return sequence->length -
           (sequence->running ? sequence->computed + sequence->ahead : sequence->expected);
}

// Whether a running sequence could be assigned tokens.
static inline bool sequence_is_free(const Sequence *sequence) {
    return !sequence->loading && !sequence->stalled && !sequence->planned &&
           sequence->page_count * PAGE_TOKENS >= sequence->length;
}

// Whether it could, and lacks only one.
static inline bool sequence_decodes(const Sequence *sequence) {
    return sequence_is_free(sequence) && sequence->length - sequence->computed == 1;
}

// The next `tokens` of a sequence, from `computed` on.
typedef struct {
    Sequence *sequence;
    int tokens;
    const Snapshot *snapshots; // to take on the way, in order
    int snapshot_count;
    int accepted; // drafts that were computed after them, and are kept; the caller sets this
} Assignment;

// The assignments of one step.
typedef struct {
    Assignment *assignments; // [slots]
    int count, tokens;
    Snapshot *snapshots; // [token_budget]: theirs
    int snapshot_count;
} StepPlan;
