// Matmul with FP32 input. Weights are widened in registers, so they cross the bus as stored.
#include "kernels_simd/epilogue.h"

enum {
    PREFETCH_BYTES = 512,
};

// Multiplies some rows by `streams` panels that lie `apart` from one another. The sums for each go
// to panel `half` of its own rows of `out`.
INLINE void multiply_tile(const MatmulArgs *args, FloatType type, int row, int rows, int panel,
                          int streams, int apart, RowSums *out, int half) {
    const size_t stride = args->input_stride, depth = args->depth;
    const size_t bytes = panel_bytes(type, args->depth);
    const float *input = (const float *)args->input + row * stride;
    const char *weights = (const char *)args->weights + panel * bytes;

    Vector sums[TILE_ROWS][PANEL_VECTORS] = {0}; // [stream][row], flattened
    const int line = type == FLOAT_F32 ? 1 : 2;  // columns in a cache line
    for (size_t k = 0; k < depth; k += line) {
        UNROLL
        for (int s = 0; s < streams; s++) {
            const char *stream = weights + s * apart * bytes;
            __builtin_prefetch(stream + k * PANEL_ROWS * float_size(type) + PREFETCH_BYTES);
            UNROLL
            for (int odd = 0; odd < line; odd++) {
                Vector w[PANEL_VECTORS];
                for (int v = 0; v < PANEL_VECTORS; v++) {
                    w[v] = panel_load(type, stream, k, odd, v);
                    if (type == FLOAT_F32) // or GCC loads it again in each row's FMA
                        w[v] = in_order(w[v]);
                }
                UNROLL
                for (int r = 0; r < rows; r++) {
                    const Vector x = vector_of(input[r * stride + k + odd]);
                    for (int v = 0; v < PANEL_VECTORS; v++)
                        sums[s * rows + r][v] =
                            in_order(vector_fma(x, w[v], sums[s * rows + r][v]));
                }
            }
        }
    }

    UNROLL
    for (int i = 0; i < streams * rows; i++)
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            vector_store(&out[i].panel[half][v * LANES], sums[i][v]);
}

// One sequential stream leaves a core short of its memory bandwidth, so a few rows take the panels
// as several. Returns how many panels that has done.
INLINE int multiply_in_streams(const MatmulArgs *args, FloatType type, int rows, int streams) {
    const int each = args->panels / streams;
    for (int panel = 0; panel < each; panel++) {
        RowSums sums[TILE_ROWS];
        multiply_tile(args, type, 0, rows, panel, streams, each, sums, 0);
        for (int s = 0; s < streams; s++)
            finish_tile(args, &sums[s * rows], 0, rows, s * each + panel, 1);
    }
    return streams * each;
}

INLINE void multiply(const MatmulArgs *args, FloatType type) {
    const int done = args->rows == 1   ? multiply_in_streams(args, type, 1, 4)
                     : args->rows == 2 ? multiply_in_streams(args, type, 2, 2)
                                       : 0;
    for (int pair = done; pair < args->panels; pair += 2) {
        const int panels = MIN(2, args->panels - pair);
        for (int row = 0, count; row < args->rows; row += count) {
            count = next_tile_rows(args->rows - row);
            RowSums sums[TILE_ROWS];
            for (int half = 0; half < panels; half++)
                WITH_CONSTANT_ROWS(
                    rows, count,
                    multiply_tile(args, type, row, rows, pair + half, 1, 0, sums, half))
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

void TIERED(matmul_f32_f32)(const MatmulArgs *args) {
    multiply(args, FLOAT_F32);
}

static void pack_row_f32(void *packed, const float *row, int columns) {
    memcpy(packed, row, columns * sizeof *row);
    memset((float *)packed + columns, 0, (panel_depth(columns) - columns) * sizeof *row);
}

ANY_CPU void TIERED(matmul_init)(Kernels *kernels) {
    kernels->matmul_exact[FLOAT_BF16].multiply = matmul_f32_bf16;
    kernels->matmul_exact[FLOAT_F16].multiply = matmul_f32_f16;
    kernels->matmul_exact[FLOAT_F32].multiply = TIERED(matmul_f32_f32);
    for (int type = 0; type < FLOAT_TYPE_COUNT; type++) {
        kernels->matmul_exact[type].pack_row = pack_row_f32;
        kernels->matmul_exact[type].block_bytes = 400 << 10;
        kernels->matmul_exact[type].free_rows = 4;
    }
}
