// The weights, packed for the kernels. Immutable once loaded.
#pragma once

#include "engine/base/memory.h"
#include "engine/model/config.h"
#include "numa/memory.h"

// Consecutive panels of a matrix, in the memory of the team that multiplies by them.
typedef struct {
    int team;
    Range panels;
    char *data;
    char *onednn_blocks; // oneDNN's copy, or NULL
} Shard;

typedef struct {
    int rows, columns; // outputs, inputs
    FloatType type;
    const MatmulKernel *kernel;
    Shard *shards; // together they hold every panel; a team has at most one
    int shard_count;
} Matrix;

// down(silu(gate x) * up x)
typedef struct {
    Matrix gate_up; // a panel of gate, a panel of up, and so on
    Matrix down;
} Expert;

typedef struct {
    Matrix qkv, z, a, b, out;
    float *conv;       // [value_heads][conv_taps][delta_head_channels]
    float *decay_rate; // [value_heads]: exp(A_log)
    float *dt_bias;    // [value_heads]
    float *norm;       // [value_size]
} DeltaWeights;

typedef struct {
    Matrix q, k, v, out;
    float *q_norm, *k_norm; // [head_size], or NULL
} AttentionWeights;

// A norm's weights are the whole factor: the family's `1 +` has been added, in FP32.
typedef struct {
    LayerKind kind;
    int cache_index;              // among the layers of its kind
    float *mixer_norm, *ffn_norm; // [hidden_size]
    union {
        DeltaWeights delta;
        AttentionWeights attention;
    };
    Expert dense;    // a dense model's FFN, or the shared expert
    Matrix router;   // a row for each expert, then the shared expert's gate
    Expert *experts; // NULL in a dense model
} Layer;

typedef struct {
    ModelConfig config;
    Matrix embedding; // only its rows are read, unless the head is tied to it
    Matrix head;
    Layer *layers;
    float *final_norm;

    Arena arena;     // owns all but the shards' data
    Region *regions; // [team_count]: own that
    int team_count;
} Model;

static inline int matrix_panels(const Matrix *matrix) {
    return CEIL_DIV(matrix->rows, PANEL_ROWS);
}

// NULL if the team has no part in the matrix.
Shard *matrix_shard(const Matrix *matrix, int team);

void matrix_read_row(const Matrix *matrix, int row, float *out);

enum {
    MAX_DENSE_MATRICES = 7
};

// Lists the matrices of a layer that every token goes through, but for the router.
int layer_dense_matrices(const Layer *layer, const Matrix *matrices[MAX_DENSE_MATRICES]);

size_t model_bytes(const Model *model);

// The bytes of matrices that one token is multiplied by.
size_t model_bytes_per_token(const Model *model);

void model_free(Model **model);
