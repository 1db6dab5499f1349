// Matmul with FP32 input. Weights are widened in registers, so they cross the bus as stored.
#include "kernels_simd/epilogue.h"

enum {
    PANEL_VECTORS = PANEL_ROWS / LANES,
    PREFETCH_BYTES = 2048,
};

// Vector `v` of column `k + odd`, for even `k`.
INLINE Vector load_weights(FloatType type, const void *panel, size_t k, int odd, size_t v) {
    if (type == FLOAT_BF16)
        return vector_load_pairs((const uint16_t *)panel + k * PANEL_ROWS + v * 2 * LANES, odd);
    return vector_load_typed(type, panel, (k + odd) * PANEL_ROWS + v * LANES);
}

INLINE void multiply_panel(const MatmulArgs *args, FloatType type, int row, int rows, int panel,
                           RowSums *out) {
    const size_t stride = args->input_stride, depth = args->depth;
    const float *input = (const float *)args->input + row * stride;
    const char *weights = (const char *)args->weights + panel * panel_bytes(type, args->depth);

    // Few rows leave registers free: odd columns then get their own sums, to hide FMA latency.
    const int chains = rows * PANEL_VECTORS <= 4 ? 2 : 1;
    Vector sums[2][TILE_ROWS][PANEL_VECTORS] = {0};

    for (size_t k = 0; k < depth; k += 2) {
        __builtin_prefetch(weights + k * PANEL_ROWS * float_size(type) + PREFETCH_BYTES);
        UNROLL
        for (int odd = 0; odd < 2; odd++) {
            Vector w[PANEL_VECTORS];
            for (int v = 0; v < PANEL_VECTORS; v++)
                w[v] = load_weights(type, weights, k, odd, v);
            UNROLL
            for (int r = 0; r < rows; r++) {
                const Vector x = vector_of(input[r * stride + k + odd]);
                for (int v = 0; v < PANEL_VECTORS; v++)
                    sums[odd % chains][r][v] = vector_fma(x, w[v], sums[odd % chains][r][v]);
            }
        }
    }

    UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            vector_store(&out[r].panel[panel % 2][v * LANES], sums[0][r][v] + sums[1][r][v]);
}

INLINE void multiply(const MatmulArgs *args, FloatType type) {
    for (int pair = 0; pair < args->panels; pair += 2) {
        const int panels = MIN(2, args->panels - pair);
        for (int row = 0, count; row < args->rows; row += count) {
            count = next_tile_rows(args->rows - row);
            RowSums sums[TILE_ROWS];
            for (int panel = pair; panel < pair + panels; panel++)
                WITH_CONSTANT_ROWS(rows, count, multiply_panel(args, type, row, rows, panel, sums))
            finish_tile(args, sums, row, count, pair, panels);
        }
    }
}

static void matmul_f32_bf16(const MatmulArgs *args) {
    multiply(args, FLOAT_BF16);
}

static void matmul_f32_f16(const MatmulArgs *args) {
    multiply(args, FLOAT_F16);
}

static void matmul_f32_f32(const MatmulArgs *args) {
    multiply(args, FLOAT_F32);
}

static void pack_row_f32(void *packed, const float *row, int columns) {
    memcpy(packed, row, columns * sizeof *row);
    memset((float *)packed + columns, 0, (panel_depth(columns) - columns) * sizeof *row);
}

void TIERED(matmul_init)(Kernels *kernels) {
    kernels->matmul_exact[FLOAT_BF16].multiply = matmul_f32_bf16;
    kernels->matmul_exact[FLOAT_F16].multiply = matmul_f32_f16;
    kernels->matmul_exact[FLOAT_F32].multiply = matmul_f32_f32;
    for (int type = 0; type < FLOAT_TYPE_COUNT; type++) {
        kernels->matmul_exact[type].pack_row = pack_row_f32;
        kernels->matmul_exact[type].block_bytes = 400 << 10;
        kernels->matmul_exact[type].free_rows = 4;
    }
}
