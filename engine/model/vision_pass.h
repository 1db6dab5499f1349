// What the parts of the tower's forward pass share.
#pragma once

#include "engine/model/vision.h"

enum {
    BLOCK_PATCHES = ONEDNN_ROWS, // in one unit of work
    GEMM_ROWS = 1024,            // that go to the device at once
    TILE_KEYS = 256,
    TILE_STRIDE = TILE_KEYS + DEPTH_STEP, // so that a column does not fall in one set of the cache
};

// A block of queries of one head, on its way through the keys.
typedef struct AttentionTile {
    float queries[BLOCK_PATCHES * MAX_HEAD_SIZE]; // packed
    float scores[BLOCK_PATCHES][TILE_STRIDE];
    float weights[BLOCK_PATCHES * TILE_STRIDE]; // packed
    float sums[BLOCK_PATCHES][MAX_HEAD_SIZE];
    float maxima[BLOCK_PATCHES], totals[BLOCK_PATCHES];
} AttentionTile;

// One thread's view of the work on an image.
typedef struct {
    const Tower *tower;
    const TowerScratch *own;
    const Encoding *encoding;
    Extent grid; // in patches
    int patches;
} Pass;

static inline size_t packed_size(const Tower *tower) {
    return float_size(tower->matmul->input_type);
}

// Of one packed row.
static inline size_t packed_bytes(const Tower *tower, Width width) {
    return panel_depth(tower->widths[width]) * packed_size(tower);
}

// Of one head's keys, or of its values.
size_t attention_head_bytes(const Tower *tower, size_t patches);

// Turns the keys of some patches, and stores them and the values for attention_gather.
void attention_store(const Pass *pass, Range patches, int head);

// Leaves the result in that head's columns of the tower's `input`.
void attention_gather(const Pass *pass, Range patches, int head);
