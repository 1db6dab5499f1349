// Matmul of int16 input by 8-bit codes, as matmul_few.c has it for int8 input.
#include "kernels_simd/streams.h"
#include "kernels_simd/words.h"

enum {
    WIDE_ROWS = LANES / 2 // in a tile
};

INLINE void multiply_wide_group(int halves, const char *block, int half, const Affines *group,
                                const WideBlock *input, size_t stride, int rows, RowSums *sums) {
    const int quads = BLOCK_QUADS / halves;
    const int chains = rows * PANEL_VECTORS <= 2 ? 2 : 1; // or each product waits for the last
    Bytes dots[WIDE_ROWS][PANEL_VECTORS][2] = {0};
    UNROLL
    for (int q = half * quads; q < (half + 1) * quads; q++) {
        Words levels[2][PANEL_VECTORS]; // of the even columns, and of the odd ones
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            const Bytes both = bytes_in_order(read_levels(CODES_8, NULL, block, q, v));
            levels[0][v] = (Words)both & 255;
            levels[1][v] = (Words)((UnsignedWords)both >> 8);
        }
        UNROLL
        for (int i = 0; i < 2 * rows; i++) {
            const int r = i / 2, odd = i % 2;
            int32_t pair;
            memcpy(&pair, input[r * stride].codes + q * QUAD + 2 * odd, sizeof pair);
            UNROLL
            for (size_t v = 0; v < PANEL_VECTORS; v++)
                words_dot_add(&dots[r][v][odd % chains], levels[odd][v],
                              (Words)bytes_of_quad(pair));
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        const WideBlock *x = &input[r * stride];
        const float scale = x->scale, total = x->sums[halves == 2 ? half : 2];
        UNROLL
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            float *sum = &sums[r].panel[0][v * LANES];
            const Bytes dot = (Bytes)((Quads)dots[r][v][0] + (Quads)dots[r][v][1]);
            vector_store(sum, add_offset_dot(vector_load(sum), dot, group, v, scale, total));
        }
    }
    keep_sums_in_memory();
}

INLINE void multiply_wide_block(int halves, const char *block, const WideBlock *input,
                                size_t stride, int rows, Stream *stream) {
    UNROLL
    for (int half = 0; half < halves; half++)
        multiply_wide_group(halves, block, half, &stream->groups[half], input, stride, rows,
                            stream->sums);
}

INLINE void multiply_panels(const MatmulArgs *args, int halves, int row, int rows, Stream *streams,
                            int count) {
    const Layout layout = *args->layout;
    const size_t stride = args->input_stride / DEPTH_STEP;
    const WideBlock *input = (const WideBlock *)args->input + row * stride;
    const bool is_plain = halves == 1 && layout_is_plain(&layout);
    const int ahead = args->prefetch_bytes;
    for (const WideBlock *end = input + args->depth / DEPTH_STEP; input < end; input++)
        WITH_EACH_STREAM(s, streams, count, rows,
                         multiply_wide_block(halves,
                                             next_block(s, &layout, CODES_8, is_plain, ahead),
                                             input, stride, rows, s))
}

static void multiply_tile(const MatmulArgs *args, Range tile, Stream *streams, int count) {
    if (layout_halves(args->layout) == 2) {
        WITH_CONSTANT_ROWS(rows, range_size(tile),
                           if (rows <= WIDE_ROWS)
                               multiply_panels(args, 2, tile.begin, rows, streams, count))
    } else {
        WITH_CONSTANT_ROWS(rows, range_size(tile),
                           if (rows <= WIDE_ROWS)
                               multiply_panels(args, 1, tile.begin, rows, streams, count))
    }
}

static void multiply(const MatmulArgs *args) {
    multiply_streams(args, multiply_tile, WIDE_ROWS, stream_count(args->prefetch_bytes), 0);
}

ANY_CPU void TIERED(matmul_wide_init)(Kernels *kernels) {
    kernels->codes_int16.pack_row = TIERED(pack_row_int16);
    kernels->codes_int16.multiply = multiply;
    kernels->codes_int16.block_bytes = 300 << 10;
    kernels->codes_int16.free_rows = 4;
    kernels->most_byte_rows = WIDE_ROWS;
}
