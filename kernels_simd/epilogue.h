// The last step of every vector and tile matmul.
#pragma once

#include "kernels_simd/simd.h"

// One row's sums for two neighbouring panels.
typedef struct {
    _Alignas(CACHE_LINE) float panel[2][PANEL_ROWS];
} RowSums;

static inline void clear_sums(RowSums *sums, int rows) {
    for (int r = 0; r < rows; r++)
        for (int n = 0; n < PANEL_ROWS; n += LANES)
            vector_store(&sums[r].panel[0][n], vector_of(0));
}

// A vector takes the gates of as many panels as it has room for.
static inline void store_swiglu(float *out, const RowSums *sums, int panels) {
    for (int p = 0; p < panels; p += LANES / HALF_PANEL) {
        const float *first = sums->panel[p], *last = sums->panel[panels - 1];
        const Vector gate = vector_load_eights(first, last);
        const Vector up = vector_load_eights(first + HALF_PANEL, last + HALF_PANEL);
        vector_store_eights(out + p * HALF_PANEL, vector_silu(gate) * up, panels - p);
    }
}

// Writes out `rows` rows from `row` on, for `panels` (1 or 2) panels from `panel` on.
static inline void finish_tile(const MatmulArgs *args, const RowSums *sums, int row, int rows,
                               int panel, int panels) {
    const Epilogue epilogue = args->epilogue;
    const size_t stride = args->out_stride;
    float *out = args->out + row * stride + panel_out_column(epilogue, panel);

    for (int r = 0; r < rows; r++, out += stride) {
        if (epilogue == EPILOGUE_SWIGLU) {
            store_swiglu(out, &sums[r], panels);
            continue;
        }
        for (int n = 0; n < panels * PANEL_ROWS; n += LANES) {
            Vector sum = vector_load(&sums[r].panel[n / PANEL_ROWS][n % PANEL_ROWS]);
            if (epilogue == EPILOGUE_ADD)
                sum += vector_load(out + n);
            vector_store(out + n, sum);
        }
    }
}
