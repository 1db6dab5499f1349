// All the memory that one part of a model computes in. It is laid out once, so a step allocates
// nothing.
#pragma once

#include <stdatomic.h>

#include "engine/backend/onednn.h"
#include "engine/model/batch.h"
#include "engine/model/model.h"
#include "engine/model/progress.h"

enum {
    MAX_BLOCK_ROWS = 256, // rows in one call of a matmul kernel
    // Up to here, repeating small work costs less than a barrier. Each thread packs its own input
    // and finds the top experts, and in a slice it keeps its own residual stream.
    FEW_ROWS = 2,
    SORTED_ALONE_ROWS = 128, // the same for sorting routes by expert
    SPLIT_K_ROWS = 64,       // at the most; see split_k.c
    MAX_SPLIT_K_PARTS = 8,
    ATTENTION_CHUNKS = 8,  // of a thread's share
    INVARIANT_SPLITS = 64, // of attention, in deterministic mode
    MAX_DEPTHS = 4,        // of dense matrices: the hidden size, each mixer's, and the FFN's
};

// A token's choice of an expert.
typedef struct {
    int expert;
    float weight;
} Route;

typedef struct {
    Token token;
    float logit;
} Guess;

// Where a batch's rows go.
typedef struct {
    Route *chosen; // [rows][active_experts]
    int *places;   // likewise: which of its expert's rows each is
    int *counts;   // [experts]
    int *rows;     // [experts][the batch's rows], of which each has its count
} Routes;

// What each thread has to itself, in its team's memory.
typedef struct {
    PassProgress *progress;
    Task *tasks, *tasks_ahead; // of any phase, and of one whose weights it prefetches
    float *residual;           // [FEW_ROWS][hidden_size]
    float *normed;             // [hidden_size]
    char *packed;              // one block of a matmul's input
    char *expanded;            // and of its weights, if they are codes
    Segment *segments;         // [rows]: of a micro-batch

    Routes routes;     // for small batches
    int *first_routes; // [experts]: where each one's rows start in `expert_inner` and `expert_out`

    float *conv_in;     // [conv_taps - 1 + DELTA_CHUNK][a head's channels]
    float *conv_out;    // [DELTA_CHUNK][a head's channels]
    float *trial_state; // a copy of a strip, that drafts go through
    Guess *best;        // [HEAD_ROWS]: among the tokens of its share of the draft head

    float *queries; // [MAX_QUERIES][head_size]
    float *softmax; // [MAX_QUERIES][softmax_floats]
    // [queries of the batch][softmax_floats]: its parts of attention, which others write too if
    // they steal them. A team's chunks go through the tasks in order, so their arrays overlap,
    // MAX_QUERIES apart.
    float *softmax_parts;

    OnednnProduct *onednn[MAX_DEPTHS]; // for the workspace's `onednn_depths`
} Scratch;

// The memory of one query's running softmax: its sums, its maximum and its total.
static inline size_t softmax_floats(const AttentionConfig *attention) {
    return attention->head_size + VECTOR_STEP;
}

// How many of those a thread has room for: of all its chunks, or of a lone reply with its drafts.
// In deterministic mode, also of its splits of as many rows as would leave threads idle otherwise.
static inline int kept_queries(const ModelConfig *config, int threads) {
    const int split_rows = CEIL_DIV(INVARIANT_SPLITS, threads) * MIN(2 * threads, 256);
    const int rows = MAX(1 + MAX_DRAFTS, config->is_deterministic ? split_rows : 0);
    return MAX(ATTENTION_CHUNKS * MAX_QUERIES, rows * config->attention.query_heads);
}

// A bit for each chunk of a group's attention.
static inline size_t part_mask_words(int threads) {
    return CEIL_DIV(threads * ATTENTION_CHUNKS, 64);
}

// Room for any head's channels, and for a decay and a beta.
static inline size_t delta_row_floats(const DeltaConfig *delta) {
    return MAX(delta->key_size, delta->value_size) + VECTOR_STEP;
}

// That, and the channels before the convolution. A draft's log is a thirtieth of a state.
static inline size_t draft_log_floats(const DeltaConfig *delta) {
    return 2 * delta_row_floats(delta) - VECTOR_STEP;
}

static inline size_t router_stride(const FfnConfig *ffn) {
    return ROUND_UP(router_rows(ffn), PANEL_ROWS);
}

static inline size_t logits_stride(const ModelConfig *config) {
    return ROUND_UP(config->vocab_size, PANEL_ROWS);
}

typedef struct {
    const Plan *plan;
    const Part *part;
    int max_rows;
    bool has_logits;

    // All that a paused pass keeps. replica_select chooses `residual` and `rotation` among them.
    float *residuals[RESIDUAL_STREAMS], *rotations[RESIDUAL_STREAMS];

    float *residual;    // [rows][hidden_size]
    float *partials[2]; // [rows][hidden_size]: a slice's share of each block's output
    float *rotation;    // [rows][cosines, sines][rope_pairs]
    float *projected;   // [rows][all of a mixer's input projections]
    float *convolved;   // [delta_conv_heads][the batch's rows][delta_row_floats]
    float *mixed;       // [rows][heads][head or value size]
    char *packed;       // the input of a phase's products, in each of their forms
    size_t packed_bytes;
    float *split_sums; // [parts][rows][outputs]
    size_t split_sums_floats;

    _Atomic uint64_t *part_masks; // [rows][kv_heads][part_mask_words]

    float *router_logits; // [rows][router_stride]
    Routes routes;
    float *dense_inner;  // [rows][dense_width]
    float *dense_out;    // [rows][hidden_size], for the shared expert
    float *expert_inner; // [rows * active_experts][expert_width], sorted by expert
    float *expert_out;   // [rows * active_experts][hidden_size], likewise

    float *joined;    // [rows][embedding, hidden state][hidden_size]: the MTP head's input
    float *draft_log; // [delta layers][delta_conv_heads][draft_rows][draft_log_floats]

    float *logits; // [HEAD_ROWS][vocab_size, in whole panels], in the first part only

    Scratch *scratch; // [the group's threads]
    Region shared;    // locality.h spreads it over the group's nodes
    Region team_regions[MAX_TEAMS];

    int onednn_depths[MAX_DEPTHS];
    Region onednn_regions[MAX_TEAMS];
} Workspace;

// Sizes the regions, and takes none of their memory.
void workspace_describe(Workspace *workspace, const Model *model, int part, int max_rows);
Status workspace_map(Workspace *workspace, Error *error);
void workspace_free(Workspace *workspace);

// Sizes the parts' streams for the given OffloadParts. The head goes through the first part's.
void model_fit_device_streams(Model *model, unsigned offload, bool exact, int max_rows);

// Elements between rows of a packed input. The extra keeps rows out of one another's cache sets.
static inline size_t packed_stride(int columns) {
    return panel_depth(columns) + DEPTH_STEP;
}

// The most bytes that any kernel takes for a packed row. Some round it up to whole chunks.
static inline size_t packed_row_room(int columns) {
    return ROUND_UP(packed_stride(columns), 256) * sizeof(float);
}

// The size of Scratch's `packed`, beyond which a block of input is cut short.
size_t packed_capacity(const ModelConfig *config);

// How many blocks `rows` of input are cut into, at multiples of `step`.
static inline int input_blocks(const ModelConfig *config, const MatmulKernel *kernel, int columns,
                               int rows, int step) {
    const size_t row_bytes = input_bytes(kernel, packed_stride(columns));
    const size_t block_bytes = MIN(kernel->block_bytes, packed_capacity(config));
    const int steps = (int)MIN(block_bytes / row_bytes, MAX_BLOCK_ROWS) / step;
    return CEIL_DIV(rows, MAX(steps, 1) * step);
}

// Where each projection of a mixer starts in a row of `projected`.
typedef struct {
    size_t qkv, z, a, b, stride;
} DeltaColumns;

typedef struct {
    size_t q, k, v, stride;
} AttentionColumns;

DeltaColumns delta_columns(const DeltaConfig *delta);
AttentionColumns attention_columns(const AttentionConfig *attention);
