// The product of int8 input and one block of integer codes. Each group's dot product is exact, and
// is scaled in FP32.
#pragma once

#include "kernels_simd/epilogue.h"
#include "kernels_simd/panel_reader.h"

enum {
    FEW_DOT_ROWS = 4
};

// What a kernel is compiled for.
typedef struct {
    Codes codes;
    bool has_table;
    int run; // see dot_run
    int halves;
} Variant;

// As dot_run, but levels below 128 need no bias: one quad of them does not saturate.
INLINE int unbiased_run(int top) {
    return MAX(dot_run(top), top < 128);
}

// Every vector kernel adds a group's dot products to their sums by one of these two, in the order
// of the columns, so all give a row the same bits. `scale` and `total` are the input's.
INLINE Vector add_offset_dot(Vector sum, Bytes dot, const Affines *group, size_t v, float scale,
                             float total) {
    return vector_fma(vector_from_quads(dot) * scale, group->scale[v],
                      vector_fma(group->offset[v], vector_of(total), sum));
}

// For OFFSET_NONE, where an offset is always the cursor's `shift` times the scale. That saves a
// batch one product in eleven.
INLINE Vector add_shifted_dot(Vector sum, Bytes dot, const Affines *group, size_t v, float scale,
                              float shifted_total) {
    return vector_fma(
        vector_fma(vector_from_quads(dot), vector_of(scale), vector_of(shifted_total)),
        group->scale[v], sum);
}

// That leaves registers for rows. Without this, GCC keeps a second copy of the sums on the stack.
INLINE void keep_sums_in_memory(void) {
    __asm__ volatile("" ::: "memory");
}

// `total` says which of an InputBlock's sums is the group's.
INLINE void add_dots(bool has_offsets, float shift, Dot dots[DOT_ROWS][PANEL_VECTORS],
                     const Affines *group, const InputBlock *input, size_t stride, int total,
                     int rows, RowSums *sums) {
    UNROLL
    for (int r = 0; r < rows; r++) {
        const float scale = input[r * stride].scale, x = input[r * stride].sums[total];
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            float *sum = &sums[r].panel[0][v * LANES];
            const Bytes dot = dots[r][v].sum;
            vector_store(sum,
                         has_offsets
                             ? add_offset_dot(vector_load(sum), dot, group, v, scale, x)
                             : add_shifted_dot(vector_load(sum), dot, group, v, scale, shift * x));
        }
    }
}

// Adds one group's part of a block to the sums.
INLINE void multiply_group(Variant variant, const Bytes *table, const char *block, int half,
                           const ScaleCursor *cursor, const Affines *group, const InputBlock *input,
                           size_t stride, int rows, RowSums *sums) {
    const int quads = BLOCK_QUADS / variant.halves;
    Dot dots[DOT_ROWS][PANEL_VECTORS] = {0};
    UNROLL
    for (int i = 0; i < quads; i++) {
        const int q = half * quads + i;
        Bytes levels[PANEL_VECTORS];
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            levels[v] = read_levels(variant.codes, variant.has_table ? table : NULL, block, q, v);
            if (rows > 1) // or GCC loads it again for each row
                levels[v] = bytes_in_order(levels[v]);
        }
        UNROLL
        for (int r = 0; r < rows; r++) {
            int32_t quad;
            memcpy(&quad, input[r * stride].codes + q * QUAD, sizeof quad);
            UNROLL
            for (size_t v = 0; v < PANEL_VECTORS; v++)
                dot_add(&dots[r][v], levels[v], bytes_of_quad(quad), variant.run, i, quads);
        }
    }
    const int total = variant.halves == 2 ? half : 2;
    if (cursor->has_offsets)
        add_dots(true, 0, dots, group, input, stride, total, rows, sums);
    else
        add_dots(false, cursor->shift, dots, group, input, stride, total, rows, sums);
    keep_sums_in_memory();
}

// `table` has the layout's levels, if the variant needs them.
INLINE void multiply_block(Variant variant, const Bytes *table, const char *block,
                           const ScaleCursor *cursor, const Affines *groups,
                           const InputBlock *input, size_t stride, int rows, RowSums *sums) {
    UNROLL
    for (int half = 0; half < variant.halves; half++)
        multiply_group(variant, table, block, half, cursor, &groups[half], input, stride, rows,
                       sums);
}

// Runs `body` with `variant` as a constant.
#define WITH_VARIANT(layout, codes, has_table, run, body)                                          \
    if (layout_halves(layout) == 2) {                                                              \
        const Variant variant = {codes, has_table, run, 2};                                        \
        body;                                                                                      \
    } else {                                                                                       \
        const Variant variant = {codes, has_table, run, 1};                                        \
        body;                                                                                      \
    }

void TIERED(pack_row_int8)(void *packed, const float *row, int columns);
void TIERED(pack_row_int16)(void *packed, const float *row, int columns);

// For up to FEW_DOT_ROWS rows. Each returns false, and does nothing, if it has no kernel for the
// layout. The first tries the second.
bool TIERED(matmul_int8_few)(const MatmulArgs *args);
bool TIERED(matmul_int8_spans)(const MatmulArgs *args);
