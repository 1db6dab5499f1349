// Matmul of a batch of int8 input by integer codes, on VNNI. A tile is six rows by two panels. Its
// dot products and its sums both stay in registers, and each broadcast of input serves two
// products, so the multipliers and not the loads set the pace.
#include "kernels_avx512/kernels.h"
#include "kernels_simd/int8_block.h"

enum {
    PAIR = 2,
    PAIR_ROWS = 6,
    BATCH_ROWS = 128, // that share one expansion of a chunk
};

// One of a tile's panels.
typedef struct {
    PanelReader reader;
    ChunkBytes expanded;
    RowSums sums[BATCH_ROWS];
} Side;

typedef struct {
    int rows, panels, halves;
} Tile;

INLINE void add_group(Tile tile, const Side *sides, int block, int half, const InputBlock *input,
                      size_t stride, Vector sums[PAIR_ROWS][PAIR]) {
    const int quads = BLOCK_QUADS / tile.halves;
    Bytes dots[PAIR_ROWS][PAIR] = {0};
    UNROLL
    for (int q = half * quads; q < (half + 1) * quads; q++) {
        Bytes levels[PAIR];
        UNROLL
        for (int p = 0; p < tile.panels; p++)
            levels[p] = bytes_in_order(
                read_levels(CODES_8, NULL, sides[p].reader.chunk.codes[block], q, 0));
        UNROLL
        for (int r = 0; r < tile.rows; r++) {
            int32_t quad;
            memcpy(&quad, input[r * stride].codes + q * QUAD, sizeof quad);
            UNROLL
            for (int p = 0; p < tile.panels; p++)
                dots[r][p] =
                    bytes_in_order(_mm512_dpbusd_epi32(dots[r][p], levels[p], bytes_of_quad(quad)));
        }
    }
    Affines groups[PAIR];
    UNROLL
    for (int p = 0; p < tile.panels; p++)
        groups[p] = sides[p].reader.chunk.groups[block][half];
    UNROLL
    for (int r = 0; r < tile.rows; r++) {
        const InputBlock *x = &input[r * stride];
        const Vector total = vector_of(x->sums[tile.halves == 2 ? half : 2]);
        UNROLL
        for (int p = 0; p < tile.panels; p++)
            sums[r][p] =
                in_order(vector_fma(vector_from_quads(dots[r][p]), groups[p].scale[0] * x->scale,
                                    vector_fma(groups[p].offset[0], total, sums[r][p])));
    }
}

// Adds the sides' chunks to their sums, from `row` on.
INLINE void multiply_tile(Tile tile, Side *sides, int row, const InputBlock *input, size_t stride,
                          Lookahead ahead[PAIR]) {
    Vector sums[PAIR_ROWS][PAIR];
    UNROLL
    for (int r = 0; r < tile.rows; r++)
        for (int p = 0; p < tile.panels; p++)
            sums[r][p] = vector_load(sides[p].sums[row + r].panel[0]);

    for (int block = 0; block < sides->reader.chunk.blocks; block++) {
        UNROLL
        for (int p = 0; p < tile.panels; p++)
            look_ahead(&ahead[p], tile.rows);
        UNROLL
        for (int half = 0; half < tile.halves; half++)
            add_group(tile, sides, block, half, input + block, stride, sums);
    }

    UNROLL
    for (int r = 0; r < tile.rows; r++)
        for (int p = 0; p < tile.panels; p++)
            vector_store(sides[p].sums[row + r].panel[0], sums[r][p]);
}

INLINE void multiply_chunks(const MatmulArgs *args, Side *sides, int panels, int halves,
                            Range batch) {
    const size_t stride = args->input_stride / DEPTH_STEP;
    const Chunk *chunk = &sides->reader.chunk;
    const InputBlock *input =
        (const InputBlock *)args->input + batch.begin * stride + chunk->column / DEPTH_STEP;
    const int all = range_size(batch);
    Lookahead ahead[PAIR];
    UNROLL
    for (int p = 0; p < panels; p++)
        ahead[p] = lookahead_after(&sides[p].reader.chunk, all * chunk->blocks);
    for (int row = 0, count; row < all; row += count) {
        count = next_rows(all - row, PAIR_ROWS);
        WITH_CONSTANT_ROWS(rows, count,
                           if (rows <= PAIR_ROWS)
                               multiply_tile((Tile){rows, panels, halves}, sides, row,
                                             input + row * stride, stride, ahead))
    }
}

// Of `panel`, and of the one that is `apart` from it if `panels` is 2.
INLINE void multiply_batch(const MatmulArgs *args, int panel, int panels, int apart, Range batch,
                           Side *sides) {
    const Layout *layout = args->layout;
    const size_t bytes = layout_panel_bytes(layout, args->depth);
    for (int p = 0; p < panels; p++) {
        reader_start(&sides[p].reader, args,
                     (const char *)args->weights + (panel + p * apart) * bytes, 0);
        clear_sums(sides[p].sums, range_size(batch));
    }
    for (int column = 0; column < args->depth; column += CHUNK_BLOCKS * DEPTH_STEP) {
        for (Side *side = sides; side < sides + panels; side++) {
            read_chunk_avx512(&side->reader);
            if (layout->codes != CODES_8)
                expand_bytes_avx512(layout, &side->reader.chunk, &side->expanded);
        }
        if (layout_halves(layout) == 2)
            multiply_chunks(args, sides, panels, 2, batch);
        else
            multiply_chunks(args, sides, panels, 1, batch);
    }
    for (int p = 0; p < panels; p++)
        finish_tile(args, sides[p].sums, batch.begin, range_size(batch), panel + p * apart, 1);
}

// A tile's panels come from the two halves of the weights, so that each half is one stream.
void matmul_int8_codes_avx512(const MatmulArgs *args) {
    if (args->rows <= FEW_DOT_ROWS) {
        matmul_int8_few_avx512(args);
        return;
    }
    const int apart = CEIL_DIV(args->panels, PAIR);
    Side sides[PAIR];
    for (int panel = 0; panel < apart; panel++) {
        for (int row = 0; row < args->rows; row += BATCH_ROWS) {
            const Range batch = {row, MIN(row + BATCH_ROWS, args->rows)};
            if (panel + apart < args->panels)
                multiply_batch(args, panel, PAIR, apart, batch, sides);
            else
                multiply_batch(args, panel, 1, 0, batch, sides);
        }
    }
}
