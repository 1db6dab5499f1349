// One replica's weights, packed for the kernels. Immutable once loaded.
#pragma once

#include "engine/base/memory.h"
#include "engine/kernel/kernel.h"
#include "engine/offload/device.h"
#include "engine/types/model_config.h"
#include "numa/plan.h"

// Consecutive panels of a matrix, in the memory of the team that multiplies by them.
typedef struct {
    int team;
    Range panels;
    char *data;
    char *onednn_blocks; // oneDNN's copy, or NULL
} Shard;

typedef struct {
    int rows, columns; // outputs, inputs
    // If not 0, an input row has this many, and shard_order says which of them each column takes.
    int gathered_from;
    Layout layout;
    size_t panel_bytes;
    const MatmulKernel *kernel;       // for up to `most_rows` rows of input
    const MatmulKernel *batch_kernel; // and for more
    int most_rows;
    Shard *shards; // in order; a team has at most one
    int shard_count;

    const DeviceStream *device_stream; // if not NULL, the matrix is there, and has no shards
    DeviceMatrix device;
} Matrix;

// A small array, of which each team of a part has a copy. No thread ever reads another node's
// weights: where they are not bound, Linux would move the page to it.
typedef struct {
    float **on_team; // NULL if the model has no such array
} Copies;

// down(silu(gate x) * up x)
typedef struct {
    Matrix gate_up; // half a panel of gate, half a panel of up, and so on
    Matrix down;
} Expert;

typedef struct {
    Matrix qkv, z, a, b, out;
    Copies conv;       // [delta_conv_heads][conv_taps][the head's channels]
    Copies decay_rate; // [value_heads]: exp(A_log)
    Copies dt_bias;    // [value_heads]
    Copies norm;       // [value_size]
} DeltaWeights;

typedef struct {
    Matrix q, k, v, out;
    Copies q_norm, k_norm; // [head_size]
} AttentionWeights;

// A norm's weights are the whole factor: any `1 +` has been added, in FP32.
typedef struct {
    LayerKind kind;
    int index;                   // in the whole model
    int cache_index;             // among the layers of its kind
    Copies mixer_norm, ffn_norm; // [hidden_size]
    union {
        DeltaWeights delta;
        AttentionWeights attention;
    };
    Expert dense;    // a dense model's FFN, or the shared expert; zeroed if there is neither
    Matrix router;   // [router_rows][hidden_size]
    Expert *experts; // NULL in a dense model; those that live in another part have no shards
} Layer;

// The multi-token prediction head. drafts.c has its formulas.
typedef struct {
    Copies embedding_norm, hidden_norm; // [hidden_size]
    Matrix fc;                          // every slice has it whole
    Layer layer;
} MtpWeights;

// What one group of the plan holds. It is a smaller model: its config counts only its own layers,
// heads and inner widths.
typedef struct {
    const Group *group;
    ModelConfig config;
    Layer *layers;
    Copies final_norm;
    bool divides_columns; // each of its threads can take about as many of a block's output columns
    int split_k_threads;  // that split-K reckons with, or 0 for no split-K
    DeviceStream device_stream;
    MtpWeights *mtp;   // only if the model has one, and the part has the last layer
    Copies draft_norm; // ends the MTP head, as final_norm ends the model
} Part;

typedef struct {
    ModelConfig config;
    const Plan *plan;
    Range groups, teams;
    Part *parts;              // [groups]
    Range experts[MAX_TEAMS]; // of each layer, those that a team has shards of

    // These are spread over all the teams.
    Matrix embedding; // only its rows are read, unless the head is tied to it
    Matrix head;
    Matrix common_head, rare_head; // for drafts: the head in 4 bits, cut at draft_vocabulary

    Arena arena;               // owns the structures
    Region regions[MAX_TEAMS]; // own the numbers, by team
} Model;

// How the planner may cut a model.
Workload model_workload(const ModelConfig *config);

// The parts, with their configs and empty layers. `plan` must outlive the model.
Model *model_create(const ModelConfig *config, const Plan *plan, int replica);

static inline int model_part_count(const Model *model) {
    return range_size(model->groups);
}

// Whether the parts hold ranges of layers, and not slices of each.
static inline bool model_is_pipeline(const Model *model) {
    return model->plan->strategy == STRATEGY_LAYER;
}

// Whether, for a few rows, each thread sums its own columns of the experts' outputs, which saves a
// barrier.
static inline bool sums_experts_by_columns(const Part *part, const Layer *layer) {
    return part->divides_columns && !layer->dense.down.device_stream;
}

// A group's part of a feed-forward block's inner width.
static inline Range group_inner(const Group *group, int width) {
    return range_share((Range){0, width}, VECTOR_STEP, group->slice, group->slices);
}

static inline int matrix_panels(const Matrix *matrix) {
    return CEIL_DIV(matrix->rows, PANEL_ROWS);
}

static inline size_t matrix_device_bytes(const Matrix *matrix) {
    return (size_t)matrix->device.outputs * matrix->columns * sizeof *matrix->device.weights;
}

// Sets the matrix's kernels from its layout. With `exact`, no input is rounded.
void matrix_choose_kernels(Matrix *matrix, const Kernels *kernels, bool exact);

// NULL if the team has no part in the matrix.
Shard *matrix_shard(const Matrix *matrix, int team);

enum {
    MAX_DENSE_MATRICES = 7
};

// Lists the matrices of a layer that every token goes through, but for the router.
int layer_dense_matrices(const Layer *layer, const Matrix *matrices[MAX_DENSE_MATRICES]);

// Decodes one row, [columns]. `row` counts from the shard's first.
void shard_read_row(const Matrix *matrix, const Shard *shard, int row, float *out);

// The width of a row of input.
static inline int matrix_inputs(const Matrix *matrix) {
    return matrix->gathered_from > 0 ? matrix->gathered_from : matrix->columns;
}

// [columns], after the panels of a matrix that gathers its input. Padding has `gathered_from`.
static inline uint16_t *shard_order(const Matrix *matrix, const Shard *shard) {
    return (uint16_t *)(shard->data + range_size(shard->panels) * matrix->panel_bytes);
}

static inline size_t shard_bytes(const Matrix *matrix, const Shard *shard) {
    const size_t order = matrix->gathered_from > 0 ? matrix->columns * sizeof(uint16_t) : 0;
    return range_size(shard->panels) * matrix->panel_bytes + order;
}

// Puts a row of input in the order of the matrix's columns. Returns `out`, which has room for
// 2 * columns + 1.
const float *shard_gather(const Matrix *matrix, const Shard *shard, const float *input, float *out);

void model_free(Model **model);
