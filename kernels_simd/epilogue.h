// The last step of every vector and tile matmul.
#pragma once

#include "kernels_simd/simd.h"

// One row's sums for two neighbouring panels.
typedef struct {
    _Alignas(CACHE_LINE) float panel[2][PANEL_ROWS];
} RowSums;

// Writes out `rows` rows from `row` on, for `panels` (1 or 2) panels from the even `panel` on.
static inline void finish_tile(const MatmulArgs *args, const RowSums *sums, int row, int rows,
                               int panel, int panels) {
    const Epilogue epilogue = args->epilogue;
    const size_t stride = args->out_stride;
    const size_t column = (size_t)(epilogue == EPILOGUE_SWIGLU ? panel / 2 : panel) * PANEL_ROWS;
    float *out = args->out + row * stride + column;

    for (int r = 0; r < rows; r++, out += stride) {
        for (int n = 0; n < PANEL_ROWS; n += LANES) {
            if (epilogue == EPILOGUE_SWIGLU) {
                const Vector gate = vector_load(&sums[r].panel[0][n]);
                vector_store(out + n, vector_silu(gate) * vector_load(&sums[r].panel[1][n]));
                continue;
            }
            for (size_t p = 0; p < (size_t)panels; p++) {
                float *to = out + p * PANEL_ROWS + n;
                Vector sum = vector_load(&sums[r].panel[p][n]);
                if (epilogue == EPILOGUE_ADD)
                    sum += vector_load(to);
                vector_store(to, sum);
            }
        }
    }
}
