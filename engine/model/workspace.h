// All the memory that one part of a model computes in. It is laid out once, so a step allocates
// nothing.
#pragma once

#include <stdatomic.h>

#include "engine/backend/onednn.h"
#include "engine/model/batch.h"
#include "engine/model/model.h"
#include "numa/pool.h"

enum {
    MAX_BLOCK_ROWS = 256, // rows in one call of a matmul kernel
    FEW_ROWS = 8,         // up to here, repeating small work costs less than a barrier
    PRIVATE_ROWS = 2,     // up to here, each thread of a slice keeps its own residual stream
    MAX_DEPTHS = 4,       // of dense matrices: the hidden size, each mixer's, and the FFN's
};

// A batch's rows, normalised and packed once for all the products that gather from them.
typedef struct {
    const MatmulKernel *kernel; // that they suit; NULL if there are none
    const char *rows;           // packed_stride elements apart
} PackedRows;

// One multiplication: out = input * matrix^T.
typedef struct {
    const Matrix *matrix;
    const float *input; // rows of matrix->columns
    const int *gather;  // [rows]: which of them to take, or NULL for the first `rows`
    const float *norm;  // the weights of an RMS norm that each goes through first, or NULL
    float *out;
    size_t out_stride; // room for whole panels
    int rows;
    Epilogue epilogue;
    PackedRows packed; // the same input, if it is at hand in that form
} Product;

// A token's choice of an expert.
typedef struct {
    int expert;
    float weight;
} Route;

typedef struct {
    Token token;
    float logit;
} Guess;

// Which threads have a part of an attention task, and how many of its pages they have done.
typedef struct {
    _Alignas(CACHE_LINE) atomic_int pages_done;
    _Atomic uint64_t threads[MAX_THREADS / 64];
} TaskProgress;

// What each thread has to itself, in its team's memory.
typedef struct {
    float *residual;   // [PRIVATE_ROWS][hidden_size]
    float *normed;     // [hidden_size]
    char *packed;      // one block of a matmul's input
    char *expanded;    // and of its weights, if they are codes
    Product *products; // [experts + 1]
    Segment *segments; // [rows]: of a micro-batch

    Route *routes;     // [FEW_ROWS][active_experts]
    int *expert_ends;  // [experts]: where each one's run of the sorted routes ends
    int *sorted_rows;  // [rows * active_experts]: the row of each sorted route
    int *sorted_index; // [rows][active_experts]: where each route was sorted to

    float *conv_in;     // [conv_taps - 1 + DELTA_CHUNK][delta_strip_channels]
    float *conv_out;    // [DELTA_CHUNK][delta_strip_channels]
    float *trial_state; // a copy of a strip, that drafts go through
    Guess *best;        // [HEAD_ROWS]: among the tokens of its share of the draft head

    float *queries; // [MAX_QUERIES][head_size]
    float *softmax; // [MAX_QUERIES][softmax_floats]: for a task that it does alone
    // [queries of the batch][softmax_floats]: for tasks that it shares, and read by others. A
    // team's threads go through the tasks in order, so their arrays overlap, MAX_QUERIES apart.
    float *softmax_parts;

    OnednnProduct *onednn[MAX_DEPTHS]; // for the workspace's `onednn_depths`
} Scratch;

// The memory of one query's running softmax: its sums, its maximum and its total.
static inline size_t softmax_floats(const AttentionConfig *attention) {
    return attention->head_size + VECTOR_STEP;
}

// What one token does to one strip: its channels before the convolution, its decay and its beta.
static inline size_t draft_log_floats(const DeltaConfig *delta) {
    return delta_strip_channels(delta) + VECTOR_STEP;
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
    float *partials[2]; // [rows][hidden_size]: a slice's share of a block's output
    float *rotation;    // [rows][cosines, sines][rope_pairs]
    float *projected;   // [rows][all of a mixer's input projections]
    float *mixed;       // [rows][heads][head or value size]

    atomic_int *strips_done; // [segments][value_heads]
    TaskProgress *progress;  // [attention tasks]

    float *router_logits; // [rows][router_stride]
    Route *routes;        // [rows][active_experts]
    float *dense_inner;   // [rows][dense_width]
    float *dense_out;     // [rows][hidden_size], for the shared expert
    char *expert_input;   // [rows][packed_row_room]: for PackedRows of the residual stream
    float *expert_inner;  // [rows * active_experts][expert_width], sorted by expert
    float *expert_out;    // [rows * active_experts][hidden_size], likewise

    float *joined;    // [rows][embedding, hidden state][hidden_size]: the MTP head's input
    float *draft_log; // [MAX_DRAFT_ROWS][delta layers][strips][draft_log_floats]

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

// Sizes the parts' lanes for the given OffloadParts. The head goes through the first part's.
void model_fit_lanes(Model *model, unsigned offload, bool exact, int max_rows);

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
