// All the memory that a step computes in. It is laid out once, so a step allocates nothing.
#pragma once

#include <stdatomic.h>

#include "engine/backend/onednn.h"
#include "engine/model/model.h"
#include "numa/pool.h"

enum {
    HEAD_ROWS = 32,       // rows that go through the head at once
    MAX_BLOCK_ROWS = 256, // rows in one call of a matmul kernel
    FEW_ROWS = 8,         // up to here, repeating small work costs less than a barrier
    MAX_DEPTHS = 4,       // of dense matrices: the hidden size, each mixer's, and the FFN's
};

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
} Product;

// A token's choice of an expert.
typedef struct {
    int expert;
    float weight;
} Route;

// The running softmax of some queries over some pages, as in AttendArgs.
typedef struct {
    _Alignas(CACHE_LINE) float sums[MAX_QUERIES * MAX_HEAD_SIZE];
    float maxima[MAX_QUERIES], totals[MAX_QUERIES];
} Softmax;

// What each thread has to itself.
typedef struct {
    float *normed;     // [hidden_size]
    char *packed;      // one block of a matmul's input
    Product *products; // [experts + 1]

    Route *routes;     // [FEW_ROWS][active_experts]
    int *expert_ends;  // [experts]: where each one's run of the sorted routes ends
    int *sorted_rows;  // [rows * active_experts]: the row of each sorted route
    int *sorted_index; // [rows][active_experts]: where each route was sorted to

    float *conv_in;  // [conv_taps - 1 + DELTA_CHUNK][delta_head_channels]
    float *conv_out; // [DELTA_CHUNK][delta_head_channels]

    // A thread may share its first and its last attention task with others, who then read these.
    float *queries;         // [MAX_QUERIES][head_size]
    Softmax *carried;       // of a task that another thread began
    Softmax *begun;         // of a task that this one began
    atomic_int *parts_done; // of that task

    OnednnProduct *onednn[MAX_DEPTHS]; // for the workspace's `onednn_depths`
} Scratch;

typedef struct {
    int max_rows;
    float *residual;  // [rows][hidden_size]
    float *rotation;  // [rows][cosines, sines][rope_pairs]
    float *projected; // [rows][all of a mixer's input projections]
    float *mixed;     // [rows][heads][head or value size]

    float *router_logits; // [rows][experts + 1, in whole panels]
    Route *routes;        // [rows][active_experts]
    float *dense_inner;   // [rows][dense_width]
    float *dense_out;     // [rows][hidden_size], for the shared expert
    float *expert_inner;  // [rows * active_experts][expert_width], sorted by expert
    float *expert_out;    // [rows * active_experts][hidden_size], likewise

    float *logits; // [HEAD_ROWS][vocab_size, in whole panels]

    Scratch *scratch; // [thread_count]
    int thread_count;
    Region region;

    int onednn_depths[MAX_DEPTHS];
    Region onednn_weights;
} Workspace;

size_t workspace_bytes(const ModelConfig *config, int max_rows, int threads);
Status workspace_create(const ModelConfig *config, int max_rows, int threads, Workspace *workspace,
                        Error *error);
void workspace_free(Workspace *workspace);

// Elements between rows of a packed input. The extra keeps rows out of one another's cache sets.
static inline size_t packed_stride(int columns) {
    return panel_depth(columns) + DEPTH_STEP;
}

// The size of Scratch's `packed`, beyond which a block of input is cut short.
size_t packed_capacity(const ModelConfig *config);

// Where each projection of a mixer starts in a row of `projected`.
typedef struct {
    size_t qkv, z, a, b, stride;
} DeltaColumns;

typedef struct {
    size_t q, k, v, stride;
} AttentionColumns;

DeltaColumns delta_columns(const DeltaConfig *delta);
AttentionColumns attention_columns(const AttentionConfig *attention);
