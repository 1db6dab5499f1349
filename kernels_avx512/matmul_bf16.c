// Matmul on VDPBF16PS, which multiplies a pair of inputs by 16 pairs of weights.
#include "kernels_avx512/matmul_bf16.h"

#include "kernels_simd/epilogue.h"

enum {
    PREFETCH_BYTES = 2048
};

// One vector at a time, because the emulator that tests this tier gets VCVTNE2PS2BF16 wrong.
void pack_row_bf16_avx512(void *packed, const float *row, int columns) {
    for (int i = 0; i < panel_depth(columns); i += LANES) {
        const Vector values = i < columns ? vector_load(row + i) : vector_of(0);
        _mm256_storeu_si256((__m256i *)((uint16_t *)packed + i),
                            (__m256i)_mm512_cvtneps_pbh(values));
    }
}

// Forces the pairs into a register: the emulator misreads a memory operand of VDPBF16PS.
INLINE __m512bh load_pairs(const uint16_t *from) {
    __m512i pairs = _mm512_loadu_si512(from);
    __asm__("" : "+v"(pairs));
    return (__m512bh)pairs;
}

INLINE void multiply_tile(const MatmulArgs *args, int row, int rows, int panel, int panels,
                          RowSums *out) {
    const size_t stride = args->input_stride, depth = args->depth;
    const uint16_t *input = (const uint16_t *)args->input + row * stride;
    const uint16_t *weights = (const uint16_t *)args->weights + panel * depth * PANEL_ROWS;

    Vector sums[TILE_ROWS][2] = {0};
    for (size_t k = 0; k < depth; k += 2) {
        __m512bh w[2];
        for (int p = 0; p < panels; p++) {
            const uint16_t *from = weights + (p * depth + k) * PANEL_ROWS;
            __builtin_prefetch((const char *)from + PREFETCH_BYTES);
            w[p] = load_pairs(from);
        }
        UNROLL
        for (int r = 0; r < rows; r++) {
            int32_t pair;
            memcpy(&pair, input + r * stride + k, sizeof pair);
            for (int p = 0; p < panels; p++)
                sums[r][p] = _mm512_dpbf16_ps(sums[r][p], (__m512bh)_mm512_set1_epi32(pair), w[p]);
        }
    }

    UNROLL
    for (int r = 0; r < rows; r++)
        for (int p = 0; p < panels; p++)
            vector_store(out[r].panel[p], sums[r][p]);
}

void matmul_bf16_bf16_avx512(const MatmulArgs *args) {
    for (int panel = 0; panel < args->panels; panel += 2) {
        const int panels = MIN(2, args->panels - panel);
        for (int row = 0, count; row < args->rows; row += count) {
            count = next_tile_rows(args->rows - row);
            RowSums sums[TILE_ROWS];
            if (panels == 2) {
                WITH_CONSTANT_ROWS(rows, count, multiply_tile(args, row, rows, panel, 2, sums))
            } else {
                WITH_CONSTANT_ROWS(rows, count, multiply_tile(args, row, rows, panel, 1, sums))
            }
            finish_tile(args, sums, row, count, panel, panels);
        }
    }
}
