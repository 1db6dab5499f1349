// A matmul's input in int8 or int16: blocks of 32 columns, each with its own scale.
#pragma once

#include "engine/kernel/layout.h"

typedef struct {
    int8_t codes[DEPTH_STEP]; // from -127 to 127
    float scale;
    float sums[3]; // of scale * code, for the weights' offsets: each half's, then the whole block's
} InputBlock;

// What makes codes of a block with this largest magnitude.
static inline float input_factor(float largest) {
    return largest > 0x1p-100F ? 127 / largest : 0;
}

static inline void input_block_pack(InputBlock *restrict block, const float *restrict x) {
    const float largest = largest_magnitude(x, DEPTH_STEP);
    const float factor = input_factor(largest);
    const float rounder = 0x1.8p23F; // its sum with a small number holds the nearest integer
    int32_t codes[DEPTH_STEP], sums[2] = {0};
    for (int i = 0; i < DEPTH_STEP; i++)
        codes[i] = (int32_t)(float_to_bits(x[i] * factor + rounder) - float_to_bits(rounder));
    for (int i = 0; i < DEPTH_STEP; i++)
        block->codes[i] = (int8_t)codes[i];
    for (int half = 0; half < 2; half++)
        for (int i = 0; i < HALF_BLOCK; i++)
            sums[half] += block->codes[half * HALF_BLOCK + i];

    block->scale = largest / 127; // if that is not finite, no result is
    block->sums[0] = block->scale * (float)sums[0];
    block->sums[1] = block->scale * (float)sums[1];
    block->sums[2] = block->scale * (float)(sums[0] + sums[1]);
}

static inline size_t input_row_bytes(size_t elements) {
    return elements / DEPTH_STEP * sizeof(InputBlock);
}

static inline void input_row_pack(void *packed, const float *row, int columns) {
    InputBlock *block = packed;
    for (; columns >= DEPTH_STEP; columns -= DEPTH_STEP, row += DEPTH_STEP)
        input_block_pack(block++, row);
    if (columns > 0) {
        float padded[DEPTH_STEP] = {0};
        input_block_pack(block, memcpy(padded, row, columns * sizeof *row));
    }
}

// For weights of 8 bits, to whose error int8 input would add as much again. With one channel far
// above the rest, as trained models have, it would add many times as much.
typedef struct {
    int16_t codes[DEPTH_STEP]; // up to LARGEST_WIDE_CODE; each quad's in the order 0, 2, 1, 3
    float scale, sums[3];      // as in an InputBlock
} WideBlock;

enum {
    LARGEST_WIDE_CODE = 127 * 256
};

static inline size_t wide_index(size_t column) {
    return column / QUAD * QUAD + column % 2 * 2 + column / 2 % 2;
}

static inline size_t wide_row_bytes(size_t elements) {
    return elements / DEPTH_STEP * sizeof(WideBlock);
}
