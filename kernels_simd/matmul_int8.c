// Matmul of int8 input by integer codes. Each group's dot product is exact, and is scaled in FP32.
#include "kernels_simd/epilogue.h"
#include "kernels_simd/panel_reader.h"

enum {
    BATCH_ROWS = 64, // that share one expansion of a chunk
};

// What a kernel is compiled for.
typedef struct {
    Codes codes;
    bool has_table;
    int run; // see dot_run
    int halves;
} Variant;

// Adds one group's part of a block to the sums.
INLINE void multiply_group(Variant variant, const Bytes *table, const char *block, int half,
                           const Affines *group, const InputBlock *input, size_t stride, int rows,
                           Vector sums[DOT_ROWS][PANEL_VECTORS]) {
    const int quads = BLOCK_QUADS / variant.halves;
    Dot dots[DOT_ROWS][PANEL_VECTORS] = {0};
    UNROLL
    for (int i = 0; i < quads; i++) {
        const int q = half * quads + i;
        Bytes levels[PANEL_VECTORS];
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            levels[v] = read_levels(variant.codes, table, block, q, v);
        UNROLL
        for (int r = 0; r < rows; r++) {
            int32_t quad;
            memcpy(&quad, input[r * stride].codes + q * QUAD, sizeof quad);
            UNROLL
            for (size_t v = 0; v < PANEL_VECTORS; v++)
                dot_add(&dots[r][v], levels[v], bytes_of_quad(quad), variant.run, i, quads);
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        const InputBlock *x = &input[r * stride];
        const Vector total = vector_of(x->sums[variant.halves == 2 ? half : 2]);
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            sums[r][v] = vector_fma(vector_from_quads(dots[r][v].sum), group->scale[v] * x->scale,
                                    vector_fma(group->offset[v], total, sums[r][v]));
    }
}

// Adds a chunk's part to the sums of some rows.
INLINE void multiply_tile(const MatmulArgs *args, Variant variant, const Chunk *chunk, int row,
                          int rows, RowSums *out) {
    const size_t stride = args->input_stride / DEPTH_STEP;
    const InputBlock *input =
        (const InputBlock *)args->input + row * stride + chunk->column / DEPTH_STEP;
    const Bytes levels = variant.has_table ? bytes_table(args->layout->levels) : bytes_of(0);

    Vector sums[DOT_ROWS][PANEL_VECTORS];
    UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            sums[r][v] =
                chunk->column > 0 ? vector_load(&out[r].panel[0][v * LANES]) : vector_of(0);
    for (int b = 0; b < chunk->blocks; b++) {
        if (row == 0) // of an expansion, it does no harm
            prefetch_after(chunk->codes[b], variant.codes);
        UNROLL
        for (int half = 0; half < variant.halves; half++)
            multiply_group(variant, variant.has_table ? &levels : NULL, chunk->codes[b], half,
                           &chunk->groups[b][half], input + b, stride, rows, sums);
    }
    UNROLL
    for (int r = 0; r < rows; r++)
        for (size_t v = 0; v < PANEL_VECTORS; v++)
            vector_store(&out[r].panel[0][v * LANES], sums[r][v]);
}

INLINE void multiply_rows(const MatmulArgs *args, Variant variant, const Chunk *chunk, Range batch,
                          RowSums *sums) {
    if (variant.codes != CODES_8) {
        multiply_tile(args, variant, chunk, batch.begin, 1, sums);
        return;
    }
    for (int row = batch.begin, count; row < batch.end; row += count, sums += count) {
        count = next_rows(batch.end - row, DOT_ROWS);
        WITH_CONSTANT_ROWS(
            rows, count, if (rows <= DOT_ROWS) multiply_tile(args, variant, chunk, row, rows, sums))
    }
}

// Those for codes of fewer than 8 bits take only one row.
typedef void ChunkKernel(const MatmulArgs *args, const Chunk *chunk, Range batch, RowSums *sums);

#define CHUNK_KERNEL(name, codes, has_table, top)                                                  \
    static void name(const MatmulArgs *args, const Chunk *chunk, Range batch, RowSums *sums) {     \
        if (layout_halves(args->layout) == 2)                                                      \
            multiply_rows(args, (Variant){codes, has_table, dot_run(top), 2}, chunk, batch, sums); \
        else                                                                                       \
            multiply_rows(args, (Variant){codes, has_table, dot_run(top), 1}, chunk, batch, sums); \
    }

CHUNK_KERNEL(multiply_4, CODES_4, false, 15)
CHUNK_KERNEL(multiply_5, CODES_5, false, 31)
CHUNK_KERNEL(multiply_6, CODES_6, false, 63)
CHUNK_KERNEL(multiply_table_to_31, CODES_4, true, 31)
CHUNK_KERNEL(multiply_table_to_63, CODES_4, true, 63)
CHUNK_KERNEL(multiply_table_to_255, CODES_4, true, 255)
CHUNK_KERNEL(multiply_bytes_to_15, CODES_8, false, 15)
CHUNK_KERNEL(multiply_bytes_to_31, CODES_8, false, 31)
CHUNK_KERNEL(multiply_bytes_to_63, CODES_8, false, 63)
CHUNK_KERNEL(multiply_bytes_to_255, CODES_8, false, 255)

// Where a tier has one run for all levels, the compiler drops all but the first of each kind.
static ChunkKernel *choose_kernel(const Layout *layout, Codes codes) {
    const int run = dot_run(layout->top);
    if (codes == CODES_8)
        return run == dot_run(15)   ? multiply_bytes_to_15
               : run == dot_run(31) ? multiply_bytes_to_31
               : run == dot_run(63) ? multiply_bytes_to_63
                                    : multiply_bytes_to_255;
    if (layout->levels)
        return run >= dot_run(31)   ? multiply_table_to_31
               : run == dot_run(63) ? multiply_table_to_63
                                    : multiply_table_to_255;
    return codes == CODES_4 ? multiply_4 : codes == CODES_5 ? multiply_5 : multiply_6;
}

// One row unpacks its codes in registers. More rows share their expansion to bytes.
static void matmul_int8_codes(const MatmulArgs *args) {
    const Layout *layout = args->layout;
    const size_t bytes = layout_panel_bytes(layout, args->depth);
    const bool expands = args->rows > 1 && layout->codes != CODES_8;
    ChunkKernel *kernel = choose_kernel(layout, expands ? CODES_8 : layout->codes);
    PanelReader reader;
    ChunkBytes expanded;
    RowSums sums[BATCH_ROWS];

    for (int panel = 0; panel < args->panels; panel++) {
        for (int row = 0; row < args->rows; row += BATCH_ROWS) {
            const Range batch = {row, MIN(row + BATCH_ROWS, args->rows)};
            reader_start(&reader, args, (const char *)args->weights + panel * bytes,
                         dot_bias(dot_run(layout->top)));
            while (TIERED(read_chunk)(&reader)) {
                if (expands)
                    TIERED(expand_bytes)(layout, &reader.chunk, &expanded);
                kernel(args, &reader.chunk, batch, sums);
            }
            finish_tile(args, sums, row, range_size(batch), panel, 1);
        }
    }
}

void TIERED(matmul_int8_init)(Kernels *kernels) {
    kernels->codes_int8.pack_row = input_row_pack;
    kernels->codes_int8.multiply = matmul_int8_codes;
    kernels->codes_int8.block_bytes = 300 << 10;
    kernels->codes_int8.free_rows = 2;
    kernels->most_int8_rows = INT32_MAX;
}
