// Products of FP32 matrices on BF16 tiles. Each number is split into a high and a low BF16 part,
// whose sum is within 2^-17 of it. Only the product of two low parts is left out.
#pragma once

#include "kernels_amx/tiles.h"
#include "kernels_simd/prefetch.h"
#include "kernels_simd/simd.h"

enum {
    MAX_SPLIT_STEPS = MAX_HEAD_SIZE / DEPTH_STEP,
};

// 16 rows of a left operand, or 16 columns of a right one, over 32 of the depth. Element j of the
// depth is paired with j + 16, so that two vectors make a line with no shuffle.
//
//     left    [row][j][2]
//     right   [j][column][2]
typedef struct {
    __m512i lines[TILE_HEIGHT];
} Tile;

typedef struct {
    Tile *high, *low; // [rows or columns / 16][split_steps]; a right operand may have no `low`
    int depth;
} Split;

static inline int split_steps(Split split) {
    return CEIL_DIV(split.depth, DEPTH_STEP);
}

// The tile that holds element `k` of the depth, for a row or column.
static inline size_t split_tile(Split split, size_t index, size_t k) {
    return index / TILE_HEIGHT * split_steps(split) + k / DEPTH_STEP;
}

// For numbers that BF16 holds exactly.
static inline __m512i pair_exactly(Vector first, Vector second) {
    return _mm512_srli_epi32((__m512i)first, 16) | (__m512i)second;
}

// `from` is [rows][depth], and becomes the rows from `first` on.
void split_left(Split to, int first, const float *from, size_t stride, int rows);

// `from` is [depth][columns]. Here alone, the depth may be any number.
void split_right(Split to, const float *from, size_t stride, int columns);

typedef struct {
    float *out; // [rows, in whole tiles][columns]
    size_t stride;
    Split left, right;
    int rows, columns;
    const void *upcoming; // what to bring into L2 meanwhile
    size_t upcoming_bytes;
} SplitProduct;

// out = left * right. The caller has shaped the tiles: whole, or as high as its only tile of rows.
void split_multiply(const SplitProduct *product);
