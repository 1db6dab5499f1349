// The product of int16 input and one block of 8-bit codes, as int8_block.h has it for int8 input.
#pragma once

#include "kernels_simd/int8_block.h"
#include "kernels_simd/words.h"

enum {
    WIDE_ROWS = LANES / 2 // in a tile
};

INLINE void multiply_wide_group(int halves, const char *block, int half, const Affines *group,
                                const WideBlock *input, size_t stride, int rows, RowSums *sums) {
    const int quads = BLOCK_QUADS / halves;
    const int chains = rows * PANEL_VECTORS <= 2 ? 2 : 1; // or each product waits for the last
    Bytes dots[WIDE_ROWS][PANEL_VECTORS][2] = {0};
    UNROLL
    for (int q = half * quads; q < (half + 1) * quads; q++) {
        Words levels[2][PANEL_VECTORS]; // of the even columns, and of the odd ones
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            const Bytes both = bytes_in_order(read_levels(CODES_8, NULL, block, q, v));
            levels[0][v] = (Words)both & 255;
            levels[1][v] = (Words)((UnsignedWords)both >> 8);
        }
        UNROLL
        for (int i = 0; i < 2 * rows; i++) {
            const int r = i / 2, odd = i % 2;
            int32_t pair;
            memcpy(&pair, input[r * stride].codes + q * QUAD + 2 * odd, sizeof pair);
            UNROLL
            for (size_t v = 0; v < PANEL_VECTORS; v++)
                words_dot_add(&dots[r][v][odd % chains], levels[odd][v],
                              (Words)bytes_of_quad(pair));
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        const WideBlock *x = &input[r * stride];
        const float scale = x->scale, total = x->sums[halves == 2 ? half : 2];
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            float *sum = &sums[r].panel[0][v * LANES];
            const Bytes dot = (Bytes)((Quads)dots[r][v][0] + (Quads)dots[r][v][1]);
            vector_store(sum, add_offset_dot(vector_load(sum), dot, group, v, scale, total));
        }
    }
    keep_sums_in_memory();
}

INLINE void multiply_wide_block(int halves, const char *block, const Affines *groups,
                                const WideBlock *input, size_t stride, int rows, RowSums *sums) {
    UNROLL
    for (int half = 0; half < halves; half++)
        multiply_wide_group(halves, block, half, &groups[half], input, stride, rows, sums);
}

void TIERED(pack_row_int16)(void *packed, const float *row, int columns);
