// Matmul of a batch of int8 input by integer codes. Its rows share each chunk's expansion to bytes.
#include "kernels_avx2/kernels.h"
#include "kernels_simd/int8_block.h"

enum {
    BATCH_ROWS = 64,
};

INLINE void multiply_tile(Variant variant, const PanelReader *reader, const InputBlock *input,
                          size_t stride, int rows, Lookahead *ahead, RowSums *sums) {
    const Chunk *chunk = &reader->chunk;
    for (int b = 0; b < chunk->blocks; b++) {
        look_ahead(ahead, rows, INTO_L1);
        multiply_block(variant, NULL, chunk->codes[b], &reader->cursor, chunk->groups[b], input + b,
                       stride, rows, sums);
    }
}

INLINE void multiply_rows(const MatmulArgs *args, Variant variant, const PanelReader *reader,
                          Range batch, RowSums *sums) {
    const Chunk *chunk = &reader->chunk;
    const size_t stride = args->input_stride / DEPTH_STEP;
    const InputBlock *input = (const InputBlock *)args->input + chunk->column / DEPTH_STEP;
    const int most = dot_rows(variant.run);
    Lookahead ahead = lookahead_after(chunk, range_size(batch) * chunk->blocks);
    for (int row = batch.begin, count; row < batch.end; row += count, sums += count) {
        count = next_rows(batch.end - row, most);
        WITH_CONSTANT_ROWS(rows, count,
                           if (rows <= most) multiply_tile(variant, reader, input + row * stride,
                                                           stride, rows, &ahead, sums))
    }
}

typedef void ChunkKernel(const MatmulArgs *args, const PanelReader *reader, Range batch,
                         RowSums *sums);

#define CHUNK_KERNEL(name, top)                                                                    \
    static void name(const MatmulArgs *args, const PanelReader *reader, Range batch,               \
                     RowSums *sums) {                                                              \
        WITH_VARIANT(args->layout, CODES_8, false, unbiased_run(top),                              \
                     multiply_rows(args, variant, reader, batch, sums))                            \
    }

CHUNK_KERNEL(multiply_to_15, 15)
CHUNK_KERNEL(multiply_to_31, 31)
CHUNK_KERNEL(multiply_to_63, 63)
CHUNK_KERNEL(multiply_to_127, 127)
CHUNK_KERNEL(multiply_to_255, 255)

void matmul_int8_codes_avx2(const MatmulArgs *args) {
    if (args->rows <= FEW_DOT_ROWS && matmul_int8_few_avx2(args))
        return;
    const Layout *layout = args->layout;
    const size_t bytes = layout_panel_bytes(layout, args->depth);
    // With the same bias as the kernel for a few rows.
    const int run =
        codes_are_indices(layout->codes) ? unbiased_run(layout->top) : dot_run(layout->top);
    ChunkKernel *kernel = run == dot_run(15)   ? multiply_to_15
                          : run == dot_run(31) ? multiply_to_31
                          : run == dot_run(63) ? multiply_to_63
                          : run > 0            ? multiply_to_127
                                               : multiply_to_255;
    PanelReader reader;
    ChunkBytes expanded;
    RowSums sums[BATCH_ROWS];

    for (int panel = 0; panel < args->panels; panel++) {
        for (int row = 0; row < args->rows; row += BATCH_ROWS) {
            const Range batch = {row, MIN(row + BATCH_ROWS, args->rows)};
            clear_sums(sums, range_size(batch));
            reader_start(&reader, args, (const char *)args->weights + panel * bytes, dot_bias(run));
            while (read_chunk_avx2(&reader)) {
                if (layout->codes != CODES_8)
                    expand_bytes_avx2(layout, &reader.chunk, &expanded);
                kernel(args, &reader, batch, sums);
            }
            finish_tile(args, sums, row, range_size(batch), panel, 1);
        }
    }
}
