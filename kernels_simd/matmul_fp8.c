// Matmul of FP32 input by codes. FP8 is taken as it is, and all else is expanded first.
#include "kernels_simd/epilogue.h"
#include "kernels_simd/panel_reader.h"

enum {
    FP8_ROWS = LANES / 2, // in a tile, which keeps two kinds of sums
};

// Adds half a block to the sums.
INLINE void multiply_half(const char *codes, const Affines *group, const float *input,
                          size_t stride, int rows, Vector sums[FP8_ROWS][PANEL_VECTORS]) {
    Vector parts[FP8_ROWS][PANEL_VECTORS] = {0};
    UNROLL
    for (int k = 0; k < HALF_BLOCK; k++) {
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            const Vector w = vector_load_fp8(codes + k * PANEL_ROWS + v * LANES);
            UNROLL
            for (int r = 0; r < rows; r++) {
                Vector *part = &parts[r][v];
                *part = vector_fma(vector_of(input[r * stride + k]), w, *part);
            }
        }
    }
    UNROLL
    for (int i = 0; i < rows; i++)
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            sums[i][v] = vector_fma(parts[i][v], group->scale[v], sums[i][v]);
}

INLINE void multiply_panel(const MatmulArgs *args, const char *panel, int row, int rows,
                           RowSums *out) {
    const int halves = layout_halves(args->layout);
    Vector sums[FP8_ROWS][PANEL_VECTORS] = {0};
    PanelReader reader;
    for (reader_start(&reader, args, panel, 0); TIERED(read_chunk)(&reader);) {
        const Chunk *chunk = &reader.chunk;
        const float *input = (const float *)args->input + row * args->input_stride + chunk->column;
        for (int b = 0; b < chunk->blocks; b++) {
            prefetch_after(chunk->codes[b], CODES_FP8);
#pragma GCC unroll 1
            for (int half = 0; half < 2; half++, input += HALF_BLOCK)
                multiply_half(chunk->codes[b] + half * HALF_BLOCK * PANEL_ROWS,
                              &chunk->groups[b][half & (halves - 1)], input, args->input_stride,
                              rows, sums);
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            vector_store(&out[r].panel[0][v * LANES], sums[r][v] * (float)FP8_FACTOR);
}

static void matmul_f32_codes(const MatmulArgs *args) {
    if (args->layout->codes != CODES_FP8) {
        TIERED(multiply_expanded)(args, FLOAT_F32, TIERED(matmul_f32_f32));
        return;
    }
    const size_t bytes = layout_panel_bytes(args->layout, args->depth);
    for (int panel = 0; panel < args->panels; panel++) {
        const char *weights = (const char *)args->weights + panel * bytes;
        for (int row = 0, count; row < args->rows; row += count) {
            count = next_rows(args->rows - row, FP8_ROWS);
            RowSums sums[FP8_ROWS];
            WITH_CONSTANT_ROWS(rows, count,
                               if (rows <= FP8_ROWS) multiply_panel(args, weights, row, rows, sums))
            finish_tile(args, sums, row, count, panel, 1);
        }
    }
}

ANY_CPU void TIERED(matmul_fp8_init)(Kernels *kernels) {
    kernels->codes_exact = kernels->matmul_exact[FLOAT_F32];
    kernels->codes_exact.multiply = matmul_f32_codes;
    kernels->most_fp8_rows = INT32_MAX;
}
