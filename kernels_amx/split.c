#include "kernels_amx/split.h"

// Ties round away from zero, which takes fewer steps than to even.
static inline Vector round_to_bf16(Vector x) {
    const __m512i raised = _mm512_add_epi32((__m512i)x, _mm512_set1_epi32(BF16_HALF_STEP));
    return (Vector)(raised & _mm512_set1_epi32((int)BF16_MASK));
}

static inline void split_line(Split to, size_t tile, size_t line, Vector first, Vector second) {
    const Vector high[2] = {round_to_bf16(first), round_to_bf16(second)};
    to.high[tile].lines[line] = pair_exactly(high[0], high[1]);
    to.low[tile].lines[line] =
        pair_exactly(round_to_bf16(first - high[0]), round_to_bf16(second - high[1]));
}

void split_left(Split to, int first, const float *from, size_t stride, int rows) {
    for (size_t row = first; row < (size_t)first + rows; row++, from += stride)
        for (int k = 0; k < to.depth; k += DEPTH_STEP)
            split_line(to, split_tile(to, row, k), row % TILE_HEIGHT, vector_load(from + k),
                       k + LANES < to.depth ? vector_load(from + k + LANES) : vector_of(0));
}

void split_right(Split to, const float *from, size_t stride, int columns) {
    for (int step = 0; step < to.depth; step += DEPTH_STEP)
        for (int k = step; k < step + LANES; k++)
            for (int n = 0; n < columns; n += LANES)
                split_line(to, split_tile(to, n, step), k - step,
                           k < to.depth ? vector_load(from + k * stride + n) : vector_of(0),
                           k + LANES < to.depth ? vector_load(from + (k + LANES) * stride + n)
                                                : vector_of(0));
}

// Which of a block's second tiles exist, and how many tiles on from the first they lie.
typedef struct {
    bool two_high, two_wide;
    size_t apart;
} Block;

typedef enum {
    LOAD_LEFT = 1,
    LOAD_RIGHT = 2,
    LOAD_BOTH = 3,
} Loads;

// An operand that it does not load is still in the tiles. The CPU does not rename those, so each
// load stands as late as it can.
INLINE void multiply_step(Block block, Loads loads, const Tile *left, const Tile *right) {
    if (loads & LOAD_LEFT)
        TILE_LOAD(INPUT_0, left, TILE_ROW_BYTES);
    if (loads & LOAD_RIGHT)
        TILE_LOAD(WEIGHTS_0, right, TILE_ROW_BYTES);
    TILE_DOT_BF16(SUMS_00, INPUT_0, WEIGHTS_0);
    if (block.two_wide) {
        if (loads & LOAD_RIGHT)
            TILE_LOAD(WEIGHTS_1, right + block.apart, TILE_ROW_BYTES);
        TILE_DOT_BF16(SUMS_01, INPUT_0, WEIGHTS_1);
    }
    if (block.two_high) {
        if (loads & LOAD_LEFT)
            TILE_LOAD(INPUT_1, left + block.apart, TILE_ROW_BYTES);
        TILE_DOT_BF16(SUMS_10, INPUT_1, WEIGHTS_0);
        if (block.two_wide)
            TILE_DOT_BF16(SUMS_11, INPUT_1, WEIGHTS_1);
    }
}

INLINE void multiply_block(const SplitProduct *product, Block block, int row, int column,
                           Prefetch *prefetch) {
    const Split left = product->left, right = product->right;
    const size_t a = split_tile(left, row, 0), b = split_tile(right, column, 0);
    TILE_ZERO(SUMS_00);
    TILE_ZERO(SUMS_01);
    TILE_ZERO(SUMS_10);
    TILE_ZERO(SUMS_11);
    for (size_t k = 0; k < block.apart; k++) {
        multiply_step(block, LOAD_BOTH, &left.low[a + k], &right.high[b + k]);
        multiply_step(block, LOAD_LEFT, &left.high[a + k], &right.high[b + k]);
        if (right.low)
            multiply_step(block, LOAD_RIGHT, &left.high[a + k], &right.low[b + k]);
        prefetch_step(prefetch, INTO_L2);
    }

    const size_t stride = product->stride * sizeof(float);
    float *out = product->out + row * product->stride + column;
    TILE_STORE(SUMS_00, out, stride);
    if (block.two_wide)
        TILE_STORE(SUMS_01, out + LANES, stride);
    if (block.two_high)
        TILE_STORE(SUMS_10, out + TILE_HEIGHT * product->stride, stride);
    if (block.two_high && block.two_wide)
        TILE_STORE(SUMS_11, out + TILE_HEIGHT * product->stride + LANES, stride);
}

void split_multiply(const SplitProduct *product) {
    const int rows = product->rows, columns = product->columns, steps = split_steps(product->left);
    Prefetch prefetch =
        prefetch_over(product->upcoming, product->upcoming_bytes,
                      CEIL_DIV(rows, BLOCK_SIZE) * CEIL_DIV(columns, BLOCK_SIZE) * steps);
    for (int row = 0; row < rows; row += BLOCK_SIZE) {
        for (int column = 0; column < columns; column += BLOCK_SIZE) {
            const Block block = {rows - row > TILE_HEIGHT, columns - column > LANES, steps};
            multiply_block(product, block, row, column, &prefetch);
        }
    }
}
