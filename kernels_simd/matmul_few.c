// Matmul of a few rows of int8 input by integer codes, where memory sets the pace. Codes are
// unpacked in registers.
#include "kernels_simd/streams.h"

INLINE void multiply_panels(const MatmulArgs *args, Variant variant, int row, int rows,
                            Stream *streams, int count) {
    const Layout layout = *args->layout;
    const Bytes table = variant.has_table ? bytes_table(layout.levels) : bytes_of(0);
    const size_t stride = args->input_stride / DEPTH_STEP;
    const InputBlock *input = (const InputBlock *)args->input + row * stride;
    const bool is_plain = variant.halves == 1 && layout_is_plain(&layout);
    const int ahead = args->prefetch_bytes;
    for (const InputBlock *end = input + args->depth / DEPTH_STEP; input < end; input++)
        WITH_EACH_STREAM(s, streams, count, 1, rows,
                         multiply_block(variant, &table,
                                        next_block(s, &layout, variant.codes, is_plain, ahead),
                                        &s->cursor, s->groups, input, stride, rows, s->sums))
}

INLINE void multiply_rows(const MatmulArgs *args, Variant variant, Range tile, Stream *streams,
                          int count) {
    WITH_CONSTANT_ROWS(rows, range_size(tile),
                       if (rows <= FEW_DOT_ROWS)
                           multiply_panels(args, variant, tile.begin, rows, streams, count))
}

#define STREAMS_KERNEL(name, codes, has_table, top)                                                \
    static void name(const MatmulArgs *args, Range tile, Stream *streams, int count) {             \
        WITH_VARIANT(args->layout, codes, has_table, dot_run(top),                                 \
                     multiply_rows(args, variant, tile, streams, count))                           \
    }

STREAMS_KERNEL(multiply_4, CODES_4, false, 15)
STREAMS_KERNEL(multiply_5, CODES_5, false, 31)
STREAMS_KERNEL(multiply_6, CODES_6, false, 63)
STREAMS_KERNEL(multiply_table_to_63, CODES_4, true, 63)
STREAMS_KERNEL(multiply_table_to_255, CODES_4, true, 255)

bool TIERED(matmul_int8_few)(const MatmulArgs *args) {
    const Layout *layout = args->layout;
    if (TIERED(matmul_int8_spans)(args))
        return true;
    if (layout->codes < CODES_4 || layout->codes == CODES_8)
        return false;
    const int run = dot_run(layout->top);
    StreamsKernel *kernel = layout->codes == CODES_6   ? multiply_6
                            : layout->codes == CODES_5 ? multiply_5
                            : !layout->levels          ? multiply_4
                            : run >= dot_run(63)       ? multiply_table_to_63
                                                       : multiply_table_to_255;
    multiply_streams(args, kernel, FEW_DOT_ROWS, stream_count(args->prefetch_bytes), dot_bias(run));
    return true;
}

ANY_CPU void TIERED(matmul_few_init)(Kernels *kernels) {
    kernels->codes_int8.pack_row = TIERED(pack_row_int8);
    kernels->codes_int8.block_bytes = 300 << 10;
    kernels->codes_int8.free_rows = 8;
    kernels->most_int8_rows = INT32_MAX;
}
