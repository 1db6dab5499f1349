// Rounds a row to blocks of int8 or int16, to the same codes as the reference does.
#include "kernels_simd/int8_block.h"
#include "kernels_simd/words.h"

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

static void pack_wide_block(WideBlock *restrict block, const float *restrict x, float largest) {
    const float factor = 256 * input_factor(largest);
    block->scale = largest / LARGEST_WIDE_CODE; // if that is not finite, no result is
    for (int half = 0; half < 2; half++) {
        const __m256i codes = words_of_columns(x + half * HALF_BLOCK, factor);
        _mm256_storeu_si256((__m256i *)block->codes + half, words_evens_first(codes));
        block->sums[half] =
            block->scale * (float)sum_of_eight(_mm256_madd_epi16(codes, _mm256_set1_epi16(1)));
    }
    block->sums[2] = block->sums[0] + block->sums[1];
}

void TIERED(pack_row_int16)(void *packed, const float *row, int columns) {
    WideBlock *block = packed;
    for (; columns >= DEPTH_STEP; columns -= DEPTH_STEP, row += DEPTH_STEP)
        pack_wide_block(block++, row, largest_magnitude(row, DEPTH_STEP));
    if (columns > 0) {
        float padded[DEPTH_STEP] = {0};
        pack_wide_block(block, memcpy(padded, row, columns * sizeof *row),
                        largest_magnitude(row, columns));
    }
}
