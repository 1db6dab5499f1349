// Matmul of int16 input by 8-bit codes, as matmul_few.c has it for int8 input.
#include "kernels_simd/streams.h"
#include "kernels_simd/words.h"

enum {
    WIDE_ROWS = LANES / 2, // in a tile
    PAIR = 2,
};

// Loading the input would set the pace of several rows, if each load served only one vector.
INLINE int tile_panels(int rows) {
    return rows > 2 ? PAIR / PANEL_VECTORS : 1;
}

// Adds one group of each panel's block to its stream's sums.
INLINE void multiply_wide_group(int halves, int half, const char *const blocks[PAIR],
                                const WideBlock *input, size_t stride, int rows, Stream *streams) {
    const int quads = BLOCK_QUADS / halves, vectors = tile_panels(rows) * PANEL_VECTORS;
    const int chains = rows * vectors <= 2 ? 2 : 1; // or each product waits for the last
    Bytes dots[WIDE_ROWS][PAIR][2] = {0};
    UNROLL
    for (int q = half * quads; q < (half + 1) * quads; q++) {
        Words levels[2][PAIR]; // of the even columns, and of the odd ones
        UNROLL
        for (int v = 0; v < vectors; v++) {
            const Bytes both = bytes_in_order(
                read_levels(CODES_8, NULL, blocks[v / PANEL_VECTORS], q, v % PANEL_VECTORS));
            levels[0][v] = (Words)both & 255;
            levels[1][v] = (Words)((UnsignedWords)both >> 8);
        }
        UNROLL
        for (int i = 0; i < 2 * rows; i++) {
            const int odd = i / rows, r = i % rows;
            int32_t pair;
            memcpy(&pair, input[r * stride].codes + q * QUAD + 2 * odd, sizeof pair);
            UNROLL
            for (int v = 0; v < vectors; v++)
                words_dot_add(&dots[r][v][odd % chains], levels[odd][v],
                              (Words)bytes_of_quad(pair));
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        const WideBlock *x = &input[r * stride];
        const float scale = x->scale, total = x->sums[halves == 2 ? half : 2];
        UNROLL
        for (size_t v = 0; v < (size_t)vectors; v++) {
            Stream *stream = &streams[v / PANEL_VECTORS];
            float *sum = &stream->sums[r].panel[0][v % PANEL_VECTORS * LANES];
            const Bytes dot = (Bytes)((Quads)dots[r][v][0] + (Quads)dots[r][v][1]);
            vector_store(sum, add_offset_dot(vector_load(sum), dot, &stream->groups[half],
                                             v % PANEL_VECTORS, scale, total));
        }
    }
    keep_sums_in_memory();
}

INLINE void multiply_next_blocks(const Layout *layout, int halves, bool is_plain, int ahead,
                                 const WideBlock *input, size_t stride, int rows, Stream *streams) {
    const char *blocks[PAIR];
    UNROLL
    for (int p = 0; p < tile_panels(rows); p++)
        blocks[p] = next_block(&streams[p], layout, CODES_8, is_plain, ahead);
    UNROLL
    for (int half = 0; half < halves; half++)
        multiply_wide_group(halves, half, blocks, input, stride, rows, streams);
}

INLINE void multiply_panels(const MatmulArgs *args, int halves, int row, int rows, Stream *streams,
                            int count) {
    const Layout layout = *args->layout;
    const size_t stride = args->input_stride / DEPTH_STEP;
    const WideBlock *input = (const WideBlock *)args->input + row * stride;
    const bool is_plain = halves == 1 && layout_is_plain(&layout);
    const int ahead = args->prefetch_bytes, panels = tile_panels(rows);
    if (count % panels != 0) // the copy's sums are not used
        streams[count] = streams[count - 1];
    for (const WideBlock *end = input + args->depth / DEPTH_STEP; input < end; input++)
        WITH_EACH_STREAM(
            s, streams, count, panels, rows,
            multiply_next_blocks(&layout, halves, is_plain, ahead, input, stride, rows, s))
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
    const int streams = MAX(stream_count(args->prefetch_bytes), tile_panels(args->rows));
    multiply_streams(args, multiply_tile, WIDE_ROWS, streams, 0);
}

ANY_CPU void TIERED(matmul_wide_init)(Kernels *kernels) {
    kernels->codes_int16.pack_row = TIERED(pack_row_int16);
    kernels->codes_int16.multiply = multiply;
    kernels->codes_int16.block_bytes = 300 << 10;
    kernels->codes_int16.free_rows = 4;
    kernels->most_byte_rows = WIDE_ROWS;
}
