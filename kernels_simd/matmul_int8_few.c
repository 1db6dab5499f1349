// Matmul of a few rows of int8 input by integer codes, where memory sets the pace. Codes are
// unpacked in registers. On some CPUs, one sequential stream leaves a core short of its bandwidth.
// There the panels are read as several, a block of each in turn.
#include "kernels_simd/int8_block.h"

enum {
    STREAMS = 4
};

typedef struct {
    ScaleCursor cursor;
    Affines groups[2];
    RowSums sums[FEW_DOT_ROWS];
} Stream;

INLINE void multiply_panels(const MatmulArgs *args, Variant variant, int rows, Stream *streams,
                            int count) {
    const Layout layout = *args->layout;
    const Bytes table = variant.has_table ? bytes_table(layout.levels) : bytes_of(0);
    const size_t stride = args->input_stride / DEPTH_STEP;
    const InputBlock *input = args->input, *end = input + args->depth / DEPTH_STEP;
    const bool is_plain = variant.halves == 1 && layout_is_plain(&layout);
    const int ahead = args->prefetch_bytes;
    for (; input < end; input++) {
        UNROLL
        for (int i = 0; i < STREAMS; i++) {
            Stream *s = &streams[i];
            if (i == count)
                break;
            const char *block =
                is_plain ? read_plain_block(&s->cursor, &layout, variant.codes, s->groups)
                         : TIERED(read_block)(&s->cursor, s->groups);
            if (ahead > 0)
                prefetch_block(block + ahead, variant.codes);
            multiply_block(variant, &table, block, s->groups, input, stride, rows, s->sums);
        }
    }
}

INLINE void multiply_rows(const MatmulArgs *args, Variant variant, Stream *streams, int count) {
    WITH_CONSTANT_ROWS(rows, args->rows,
                       if (rows <= FEW_DOT_ROWS)
                           multiply_panels(args, variant, rows, streams, count))
}

typedef void PanelsKernel(const MatmulArgs *args, Stream *streams, int count);

#define PANELS_KERNEL(name, codes, has_table, top)                                                 \
    static void name(const MatmulArgs *args, Stream *streams, int count) {                         \
        WITH_VARIANT(args->layout, codes, has_table, top,                                          \
                     multiply_rows(args, variant, streams, count))                                 \
    }

PANELS_KERNEL(multiply_4, CODES_4, false, 15)
PANELS_KERNEL(multiply_5, CODES_5, false, 31)
PANELS_KERNEL(multiply_6, CODES_6, false, 63)
PANELS_KERNEL(multiply_8, CODES_8, false, 255)
PANELS_KERNEL(multiply_table_to_63, CODES_4, true, 63)
PANELS_KERNEL(multiply_table_to_255, CODES_4, true, 255)

void TIERED(matmul_int8_few)(const MatmulArgs *args) {
    const Layout *layout = args->layout;
    const int top = layout->codes == CODES_8 ? 255 : layout->top;
    PanelsKernel *kernel = layout->codes == CODES_8      ? multiply_8
                           : layout->codes == CODES_6    ? multiply_6
                           : layout->codes == CODES_5    ? multiply_5
                           : !layout->levels             ? multiply_4
                           : dot_run(top) >= dot_run(63) ? multiply_table_to_63
                                                         : multiply_table_to_255;
    const size_t bytes = layout_panel_bytes(layout, args->depth);
    const int apart =
        CEIL_DIV(args->panels, args->prefetch_bytes >= ONE_STREAM_PREFETCH ? 1 : STREAMS);
    Stream streams[STREAMS];
    for (int first = 0; first < apart; first++) {
        int count = 0;
        for (int panel = first; panel < args->panels; panel += apart, count++) {
            cursor_start(&streams[count].cursor, layout,
                         (const char *)args->weights + panel * bytes, dot_bias(dot_run(top)));
            clear_sums(streams[count].sums, args->rows);
        }
        kernel(args, streams, count);
        for (int s = 0; s < count; s++)
            finish_tile(args, streams[s].sums, 0, args->rows, first + s * apart, 1);
    }
}

void TIERED(matmul_int8_init)(Kernels *kernels) {
    kernels->codes_int8.pack_row = TIERED(pack_row_int8);
    kernels->codes_int8.block_bytes = 300 << 10;
    kernels->codes_int8.free_rows = 2;
    kernels->most_int8_rows = INT32_MAX;
}
