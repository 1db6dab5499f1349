// The vision tower of one replica: from an image's pixels to the embeddings of its tokens. It works
// on one image at a time, in pieces, between which the replica's threads can run other work.
#pragma once

#include "engine/backend/onednn.h"
#include "engine/base/memory.h"
#include "engine/offload/device.h"
#include "engine/types/vision_config.h"
#include "numa/pool.h"

// The widths that the tower's matrices take as input. Each has its own oneDNN product.
typedef enum {
    WIDTH_PATCH,
    WIDTH_HIDDEN,
    WIDTH_INNER,
    WIDTH_MERGED,
    WIDTH_COUNT,
} Width;

// weights * x + bias
typedef struct {
    Width input;
    int outputs;
    char *blocks;        // oneDNN's, each of ONEDNN_COLUMNS outputs
    DeviceMatrix device; // or instead, if the tower is offloaded
    float *bias;
} Linear;

typedef struct {
    float *weight, *bias; // [hidden_size]
} LayerNorm;

// down(gelu(up(norm x)))
typedef struct {
    LayerNorm norm;
    Linear up, down;
} Perceptron;

typedef struct {
    LayerNorm norm;
    Linear qkv, out;
    Perceptron perceptron;
} TowerLayer;

// What one thread has to itself.
typedef struct {
    OnednnProduct *products[WIDTH_COUNT];
    struct AttentionTile *tile;
    float *row; // as long as any Width
} TowerScratch;

typedef struct {
    VisionConfig config;
    const Kernels *kernels;
    const MatmulKernel *matmul; // for attention; its input type is that of all packed rows
    int widths[WIDTH_COUNT];
    int most_tokens;
    Pool *pool;
    DeviceStream device_stream; // zeroed unless its matrices are on the device
    size_t device_bytes;

    Linear patch;       // the sum of its frames' weights
    float *positions;   // [table_side][table_side][hidden_size]
    TowerLayer *layers; // [layer_count]
    Perceptron merger;  // its norm is of each patch, and its matrices are of whole tokens

    // Activations, with a row for each patch.
    float *residual;       // [hidden_size]
    float *qkv;            // [3][heads][head size]
    float *rotations;      // [head size]: cosines, then sines
    char *input, *inner;   // packed rows of any Width
    char *keys, *values;   // see vision_attention.c
    TowerScratch *scratch; // [threads]

    Arena arena;   // owns the structures
    Region region; // owns the numbers
} Tower;

// Sizes a tower for images of up to `most_tokens`, and takes none of its memory. `type` is F32, or
// BF16 where the kernels and oneDNN have that. `stream` is zeroed, or from device_stream_describe.
Tower *tower_create(const VisionConfig *config, const Kernels *kernels, FloatType type,
                    int most_tokens, DeviceStream stream);
void tower_free(Tower **tower);

static inline size_t tower_bytes(const Tower *tower) {
    return tower->region.used + device_stream_bytes(&tower->device_stream);
}

static inline bool tower_is_offloaded(const Tower *tower) {
    return tower->device_stream.terms > 0;
}

// Makes it ready for its weights. `pool` must outlive it.
Status tower_map(Tower *tower, Pool *pool, Device *device, Error *error);

static inline int linear_block_count(const Linear *linear) {
    return CEIL_DIV(linear->outputs, ONEDNN_COLUMNS);
}

// The outputs of one block.
static inline Range linear_block_outputs(const Linear *linear, int block) {
    return (Range){block * ONEDNN_COLUMNS, MIN((block + 1) * ONEDNN_COLUMNS, linear->outputs)};
}

// How far the work on an image has come. To begin, set the first two members and zero the rest.
typedef struct {
    const Pixels *pixels; // each side is a whole number of tokens
    float *embeddings;    // [tokens][out_size]
    int stage, unit;
} Encoding;

#define TOWER_PIECE_FLOPS 5e8 // some milliseconds of one core

// Does about `flops` more of it on each thread. True once the embeddings are whole. They do not
// depend on the pieces, or on the number of threads.
bool tower_encode(const Tower *tower, Encoding *encoding, double flops);
