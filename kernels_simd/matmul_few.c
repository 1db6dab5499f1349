// Matmul of a few rows of int8 or int16 input by integer codes, where memory sets the pace. Codes
// are unpacked in registers. On some CPUs, one sequential stream leaves a core short of its
// bandwidth. There the panels are read as several, a block of each in turn.
#include "kernels_simd/int16_block.h"

enum {
    STREAMS = 4
};

typedef struct {
    ScaleCursor cursor;
    Affines groups[2];
    RowSums sums[MAX((int)FEW_DOT_ROWS, (int)WIDE_ROWS)];
} Stream;

INLINE int tile_rows(bool is_wide) {
    return is_wide ? WIDE_ROWS : FEW_DOT_ROWS;
}

INLINE void multiply_panels(const MatmulArgs *args, Variant variant, bool is_wide, int row,
                            int rows, Stream *streams, int count) {
    const Layout layout = *args->layout;
    const Bytes table = variant.has_table ? bytes_table(layout.levels) : bytes_of(0);
    const size_t stride = args->input_stride / DEPTH_STEP;
    const size_t block_size = is_wide ? sizeof(WideBlock) : sizeof(InputBlock);
    const char *input = (const char *)args->input + row * stride * block_size;
    const char *end = input + args->depth / DEPTH_STEP * block_size;
    const bool is_plain = variant.halves == 1 && layout_is_plain(&layout);
    const int ahead = args->prefetch_bytes;
    const int unrolled = rows == 1 ? STREAMS : 1; // gives each stream its own load instructions
    for (; input < end; input += block_size) {
        for (int first = 0; first < (rows == 1 ? 1 : count); first++) {
            UNROLL
            for (int i = first; i < first + unrolled; i++) {
                Stream *s = &streams[i];
                if (i == count)
                    break;
                const char *block =
                    is_plain ? read_plain_block(&s->cursor, &layout, variant.codes, s->groups)
                             : TIERED(read_block)(&s->cursor, s->groups);
                if (ahead > 0)
                    prefetch_block(block + ahead, variant.codes);
                if (is_wide)
                    multiply_wide_block(variant.halves, block, s->groups, (const WideBlock *)input,
                                        stride, rows, s->sums);
                else if (rows <= FEW_DOT_ROWS)
                    multiply_block(variant, &table, block, &s->cursor, s->groups,
                                   (const InputBlock *)input, stride, rows, s->sums);
            }
        }
    }
}

INLINE void multiply_rows(const MatmulArgs *args, Variant variant, bool is_wide, Range tile,
                          Stream *streams, int count) {
    WITH_CONSTANT_ROWS(rows, range_size(tile),
                       if (rows <= tile_rows(is_wide)) multiply_panels(
                           args, variant, is_wide, tile.begin, rows, streams, count))
}

typedef void PanelsKernel(const MatmulArgs *args, Range tile, Stream *streams, int count);

#define PANELS_KERNEL(name, codes, has_table, top, is_wide)                                        \
    static void name(const MatmulArgs *args, Range tile, Stream *streams, int count) {             \
        WITH_VARIANT(args->layout, codes, has_table, dot_run(top),                                 \
                     multiply_rows(args, variant, is_wide, tile, streams, count))                  \
    }

PANELS_KERNEL(multiply_4, CODES_4, false, 15, false)
PANELS_KERNEL(multiply_5, CODES_5, false, 31, false)
PANELS_KERNEL(multiply_6, CODES_6, false, 63, false)
PANELS_KERNEL(multiply_table_to_63, CODES_4, true, 63, false)
PANELS_KERNEL(multiply_table_to_255, CODES_4, true, 255, false)
PANELS_KERNEL(multiply_8_wide, CODES_8, false, 255, true)

// The kernel subtracts `bias` from each level. A second tile of rows finds the panels in the cache.
static void multiply_streams(const MatmulArgs *args, PanelsKernel *kernel, bool is_wide, int bias) {
    const size_t bytes = layout_panel_bytes(args->layout, args->depth);
    const int apart =
        CEIL_DIV(args->panels, args->prefetch_bytes >= ONE_STREAM_PREFETCH ? 1 : STREAMS);
    Stream streams[STREAMS];
    for (int first = 0; first < apart; first++) {
        for (int row = 0, rows; row < args->rows; row += rows) {
            rows = next_rows(args->rows - row, tile_rows(is_wide));
            int count = 0;
            for (int panel = first; panel < args->panels; panel += apart, count++) {
                cursor_start(&streams[count].cursor, args->layout,
                             (const char *)args->weights + panel * bytes, bias);
                clear_sums(streams[count].sums, rows);
            }
            kernel(args, (Range){row, row + rows}, streams, count);
            for (int s = 0; s < count; s++)
                finish_tile(args, streams[s].sums, row, rows, first + s * apart, 1);
        }
    }
}

bool TIERED(matmul_int8_few)(const MatmulArgs *args) {
    const Layout *layout = args->layout;
    if (TIERED(matmul_int8_spans)(args))
        return true;
    if (layout->codes < CODES_4 || layout->codes == CODES_8)
        return false;
    const int top = layout->top;
    PanelsKernel *kernel = layout->codes == CODES_6      ? multiply_6
                           : layout->codes == CODES_5    ? multiply_5
                           : !layout->levels             ? multiply_4
                           : dot_run(top) >= dot_run(63) ? multiply_table_to_63
                                                         : multiply_table_to_255;
    multiply_streams(args, kernel, false, dot_bias(dot_run(top)));
    return true;
}

static void matmul_int16_few(const MatmulArgs *args) {
    multiply_streams(args, multiply_8_wide, true, 0);
}

ANY_CPU void TIERED(matmul_few_init)(Kernels *kernels) {
    kernels->codes_int8.pack_row = TIERED(pack_row_int8);
    kernels->codes_int8.block_bytes = kernels->codes_int16.block_bytes = 300 << 10;
    kernels->codes_int8.free_rows = 8;
    kernels->codes_int16.free_rows = 4;
    kernels->codes_int16.pack_row = TIERED(pack_row_int16);
    kernels->codes_int16.multiply = matmul_int16_few;
    kernels->most_int8_rows = INT32_MAX;
    kernels->most_byte_rows = WIDE_ROWS;
}
