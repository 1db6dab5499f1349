// Matmul on VDPBF16PS, which multiplies a pair of inputs by 16 pairs of weights.
#include "kernels_avx512/kernels.h"

#include "kernels_simd/epilogue.h"

enum {
    PREFETCH_BYTES = 1024,
    STREAMS = 4,
    MAX_STREAM_ROWS = 4,
};

void pack_row_bf16_avx512(void *packed, const float *row, int columns) {
    for (int i = 0; i < panel_depth(columns); i += LANES) {
        const Vector values = i < columns ? vector_load(row + i) : vector_of(0);
        _mm256_storeu_si256((__m256i *)((uint16_t *)packed + i),
                            (__m256i)_mm512_cvtneps_pbh(values));
    }
}

// Holds the pairs in a register, or GCC loads them again for each row.
INLINE __m512bh load_pairs(const uint16_t *from) {
    __m512i pairs = _mm512_loadu_si512(from);
    __asm__("" : "+v"(pairs));
    return (__m512bh)pairs;
}

// Multiplies some rows by `panels` panels that lie `apart` from one another. Up to two are
// neighbours, and share rows of `out`; streams each have their own rows.
INLINE void multiply_tile(const MatmulArgs *args, int row, int rows, int panel, int panels,
                          int apart, Lookahead *ahead, RowSums *out) {
    const size_t stride = args->input_stride, depth = args->depth;
    const uint16_t *input = (const uint16_t *)args->input + row * stride;
    const uint16_t *weights = (const uint16_t *)args->weights + panel * depth * PANEL_ROWS;

    Vector sums[TILE_ROWS][STREAMS] = {0};
    for (size_t k = 0; k < depth; k += 2) {
        if (panels < STREAMS)
            look_ahead(ahead, 1, INTO_L2);
        __m512bh w[STREAMS];
        UNROLL
        for (int p = 0; p < panels; p++) {
            const uint16_t *from = weights + (p * apart * depth + k) * PANEL_ROWS;
            __builtin_prefetch((const char *)from + PREFETCH_BYTES);
            w[p] = load_pairs(from);
        }
        UNROLL
        for (int r = 0; r < rows; r++) {
            int32_t pair;
            memcpy(&pair, input + r * stride + k, sizeof pair);
            UNROLL
            for (int p = 0; p < panels; p++)
                sums[r][p] = _mm512_dpbf16_ps(sums[r][p], (__m512bh)_mm512_set1_epi32(pair), w[p]);
        }
    }

    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int p = 0; p < panels; p++)
            vector_store(panels < STREAMS ? out[r].panel[p] : out[p * rows + r].panel[0],
                         sums[r][p]);
    }
}

// As in kernels_simd/matmul.c, a few rows take the panels as several streams.
INLINE void multiply_in_streams(const MatmulArgs *args, int rows) {
    const int each = args->panels / STREAMS;
    for (int panel = 0; panel < each && rows <= MAX_STREAM_ROWS; panel++) {
        RowSums sums[STREAMS * MAX_STREAM_ROWS];
        multiply_tile(args, 0, rows, panel, STREAMS, each, NULL, sums);
        for (int s = 0; s < STREAMS; s++)
            finish_tile(args, &sums[s * rows], 0, rows, s * each + panel, 1);
    }
}

// Without this, a pair's first tile of rows would wait for memory, and the others leave it idle.
static Lookahead next_pair(const MatmulArgs *args, int panel) {
    const size_t bytes = panel_bytes(FLOAT_BF16, args->depth);
    return lookahead_over((const char *)args->weights + panel * bytes,
                          MIN(2, args->panels - panel) * bytes,
                          CEIL_DIV(args->rows, TILE_ROWS) * args->depth / 2);
}

void matmul_bf16_bf16_avx512(const MatmulArgs *args) {
    int panel = 0;
    if (args->rows <= MAX_STREAM_ROWS) {
        WITH_CONSTANT_ROWS(rows, args->rows, multiply_in_streams(args, rows))
        panel = args->panels - args->panels % STREAMS;
    }
    for (; panel < args->panels; panel += 2) {
        const int panels = MIN(2, args->panels - panel);
        Lookahead ahead = next_pair(args, panel + panels);
        for (int row = 0, count; row < args->rows; row += count) {
            count = next_tile_rows(args->rows - row);
            RowSums sums[TILE_ROWS];
            if (panels == 2) {
                WITH_CONSTANT_ROWS(rows, count,
                                   multiply_tile(args, row, rows, panel, 2, 1, &ahead, sums))
            } else {
                WITH_CONSTANT_ROWS(rows, count,
                                   multiply_tile(args, row, rows, panel, 1, 1, &ahead, sums))
            }
            finish_tile(args, sums, row, count, panel, panels);
        }
    }
}
