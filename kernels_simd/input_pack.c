// Rounds a row to int8 input, to the same bits as input_row_pack.
#include "kernels_simd/int8_block.h"

enum {
    HALF_VECTORS = HALF_BLOCK / LANES
};

// A block's maximum, its division and its codes wait on one another, so each is done for several
// blocks in turn.
static void pack_blocks(InputBlock *restrict blocks, const float *restrict x, int count) {
    float largest[LANES] = {0}, factors[LANES];
    for (int i = 0; i < count; i++)
        largest[i] = largest_magnitude(x + i * DEPTH_STEP, DEPTH_STEP);
    for (int i = 0; i < count; i++) {
        factors[i] = input_factor(largest[i]);
        blocks[i].scale = largest[i] / 127;
    }
    for (int i = 0; i < count; i++) {
        float sums[2];
        for (int half = 0; half < 2; half++) {
            Vector sum = vector_of(0);
            for (int v = 0; v < HALF_VECTORS; v++, x += LANES) {
                const Vector codes = vector_round(vector_load(x) * factors[i]);
                vector_store_int8(blocks[i].codes + half * HALF_BLOCK + v * LANES, codes);
                sum += codes;
            }
            sums[half] = vector_reduce_sum(sum);
            blocks[i].sums[half] = blocks[i].scale * sums[half];
        }
        blocks[i].sums[2] = blocks[i].scale * (sums[0] + sums[1]);
    }
}

void TIERED(pack_row_int8)(void *packed, const float *row, int columns) {
    InputBlock *blocks = packed;
    const int whole = columns / DEPTH_STEP;
    for (int i = 0; i < whole; i += LANES)
        pack_blocks(blocks + i, row + i * DEPTH_STEP, MIN(LANES, whole - i));
    input_row_pack(blocks + whole, row + whole * DEPTH_STEP, columns % DEPTH_STEP);
}
