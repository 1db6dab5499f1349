// The tokens of one step. Each is a row of the activations.
#pragma once

#include "engine/base/sizes.h"
#include "engine/base/tokens.h"
#include "engine/cache/copies.h"
#include "engine/model/stopwatch.h"
#include "engine/types/routing.h"

// A token's place for RoPE: time, row and column. They differ only inside an image, after which
// they lag behind the token's index.
typedef struct {
    int axes[3];
} RopePosition;

static inline RopePosition text_position(int position) {
    return (RopePosition){{position, position, position}};
}

// Consecutive tokens of one sequence. A batch has at most one segment of a sequence.
typedef struct {
    Range rows;
    int position;     // of the first; at 0 the recurrent state starts afresh
    const int *pages; // the sequence's pages, up to the segment's last token
    int slot;         // of its recurrent state

    const Snapshot *snapshots; // in order; those at its tokens, or at either end, are taken
    int snapshot_count;

    // Its last rows may be drafts. The recurrent state stops before them, and their updates go to
    // the rows of a log from `first_logged` on, for replica_commit.
    int drafts, first_logged;
} Segment;

// The row before which a snapshot is due. It may lie outside the segment.
static inline int snapshot_row(const Segment *segment, int index) {
    return segment->rows.begin + segment->snapshots[index].position - segment->position;
}

// Both take the logits [vocab_size] that follow scored_rows[index], and several threads call them
// at once. Each part of a row is reduced, which may change it, and then the row is read. Rows that
// are at work together have different `index % HEAD_ROWS`.
typedef void LogitsReducer(void *context, int index, float *logits, int part, int parts);
typedef void LogitsReader(void *context, int index, const float *logits);

enum {
    HEAD_ROWS = 32,       // that go through the head at once
    PIECE_ROWS = 64,      // see replica_layer_blocks
    RESIDUAL_STREAMS = 4, // see replica_select
};

typedef struct {
    const Token *tokens;
    int row_count;
    const Segment *segments; // they tile the rows, in order
    int segment_count;

    const int *scored_rows; // only these go through the head
    int scored_count;
    LogitsReader *read_logits;
    void *context;
    LogitsReducer *reduce_logits; // may be NULL

    // Both are [row_count], and may be NULL in a batch of text alone.
    const RopePosition *positions;
    const float *const *embeddings; // [hidden_size] in place of the token's own, or NULL

    Range blocks; // of the forward pass, to run now; if it is empty, all

    Stopwatch *watches; // [the replica's threads], to profile the forward pass; or NULL
    Routing *routing;   // gets the experts' loads in this step, which is its latest; or NULL
} Batch;

// Whether some request has several tokens, not counting drafts.
static inline bool batch_is_prefill(const Batch *batch) {
    for (const Segment *s = batch->segments; s < batch->segments + batch->segment_count; s++)
        if (range_size(s->rows) - s->drafts > 1)
            return true;
    return false;
}

// One token and its drafts. Each of its rows gets the bits that it would get in a step of its own,
// so that drafts cannot change a lone request's reply.
static inline bool batch_is_lone_reply(const Batch *batch) {
    return batch->segment_count == 1 && batch->row_count - batch->segments->drafts == 1;
}

static inline const Segment *batch_segment_of(const Batch *batch, int row) {
    const Segment *first = batch->segments;
    for (int count = batch->segment_count; count > 1; count -= count / 2)
        first += first[count / 2].rows.begin <= row ? count / 2 : 0;
    return first;
}
