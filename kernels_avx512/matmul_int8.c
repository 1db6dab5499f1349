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

// Some rows on their way through two panels.
typedef struct {
    Range rows;
    const float *totals; // [groups][rows]: see list_totals
    Prefetch ahead[PAIR];
    PanelReader readers[PAIR];
    ChunkBytes expanded[PAIR];
    RowSums sums[PAIR][BATCH_ROWS];
} Batch;

// What a tile is compiled for.
typedef struct {
    int rows, halves;
    bool has_offsets;
    Codes codes; // as it finds them in a chunk
} Tile;

// The sum of each group of input, as add_offset_dot or add_shifted_dot takes it.
static void list_totals(const MatmulArgs *args, Range rows, float *totals) {
    const int halves = layout_halves(args->layout), count = range_size(rows);
    const float factor = args->layout->offset == OFFSET_NONE ? (float)-args->layout->zero : 1;
    for (int r = 0; r < count; r++) {
        const InputBlock *x =
            (const InputBlock *)args->input + (rows.begin + r) * args->input_stride / DEPTH_STEP;
        float *to = totals + r;
        for (const InputBlock *end = x + args->depth / DEPTH_STEP; x < end; x++)
            for (int half = 0; half < halves; half++, to += count)
                *to = factor * x->sums[halves == 2 ? half : 2];
    }
}

INLINE void add_group(Tile tile, const Batch *batch, int block, int half, const InputBlock *input,
                      size_t stride, const float *totals, Vector sums[PAIR_ROWS][PAIR]) {
    const int quads = BLOCK_QUADS / tile.halves;
    Bytes dots[PAIR_ROWS][PAIR] = {0};
    UNROLL
    for (int q = half * quads; q < (half + 1) * quads; q++) {
        Bytes levels[PAIR];
        UNROLL
        for (int p = 0; p < PAIR; p++)
            levels[p] = bytes_in_order(
                read_levels(tile.codes, NULL, batch->readers[p].chunk.codes[block], q, 0));
        UNROLL
        for (int r = 0; r < tile.rows; r++) {
            int32_t quad;
            memcpy(&quad, input[r * stride].codes + q * QUAD, sizeof quad);
            UNROLL
            for (int p = 0; p < PAIR; p++)
                dots[r][p] =
                    bytes_in_order(_mm512_dpbusd_epi32(dots[r][p], levels[p], bytes_of_quad(quad)));
        }
    }

    const Affines groups[PAIR] = {batch->readers[0].chunk.groups[block][half],
                                  batch->readers[1].chunk.groups[block][half]};
    UNROLL
    for (int r = 0; r < tile.rows; r++) {
        const float scale = input[r * stride].scale, total = totals[r];
        UNROLL
        for (int p = 0; p < PAIR; p++)
            sums[r][p] = in_order(
                tile.has_offsets
                    ? add_offset_dot(sums[r][p], dots[r][p], &groups[p], 0, scale, total)
                    : add_shifted_dot(sums[r][p], dots[r][p], &groups[p], 0, scale, total));
    }
}

// Adds the readers' chunks to the sums, from the batch's row `row` on.
INLINE void multiply_tile(const MatmulArgs *args, Tile tile, Batch *batch, int row) {
    const Chunk *chunk = &batch->readers[0].chunk;
    const size_t stride = args->input_stride / DEPTH_STEP, rows = range_size(batch->rows);
    const size_t first = chunk->column / DEPTH_STEP;
    const InputBlock *input =
        (const InputBlock *)args->input + (batch->rows.begin + row) * stride + first;
    const float *totals = batch->totals + first * tile.halves * rows + row;

    Vector sums[PAIR_ROWS][PAIR];
    UNROLL
    for (int r = 0; r < tile.rows; r++)
        for (int p = 0; p < PAIR; p++)
            sums[r][p] = first > 0 ? vector_load(batch->sums[p][row + r].panel[0]) : vector_of(0);

    for (int block = 0; block < chunk->blocks; block++) {
        for (int p = 0; p < PAIR; p++)
            prefetch_step(&batch->ahead[p], INTO_L1);
        UNROLL
        for (int half = 0; half < tile.halves; half++, totals += rows)
            add_group(tile, batch, block, half, input + block, stride, totals, sums);
    }

    UNROLL
    for (int r = 0; r < tile.rows; r++)
        for (int p = 0; p < PAIR; p++)
            vector_store(batch->sums[p][row + r].panel[0], sums[r][p]);
}

typedef void ChunkKernel(const MatmulArgs *args, Batch *batch);

#define CHUNK_KERNEL(name, halves, has_offsets, codes)                                             \
    static void name(const MatmulArgs *args, Batch *batch) {                                       \
        for (int row = 0, count; row < range_size(batch->rows); row += count) {                    \
            count = next_rows(range_size(batch->rows) - row, PAIR_ROWS);                           \
            WITH_CONSTANT_ROWS(rows, count,                                                        \
                               if (rows <= PAIR_ROWS) multiply_tile(                               \
                                   args, (Tile){rows, halves, has_offsets, codes}, batch, row))    \
        }                                                                                          \
    }

CHUNK_KERNEL(multiply_blocks, 1, false, CODES_8)
CHUNK_KERNEL(multiply_halves, 2, false, CODES_8)
CHUNK_KERNEL(multiply_offset_blocks, 1, true, CODES_8)
CHUNK_KERNEL(multiply_offset_halves, 2, true, CODES_8)
CHUNK_KERNEL(multiply_nibbles, 1, false, CODES_4)
CHUNK_KERNEL(multiply_offset_nibbles, 1, true, CODES_4)

// A tile unpacks plain nibbles on units that its products leave idle. Other short codes are first
// expanded to bytes.
static bool has_plain_nibbles(const Layout *layout) {
    return layout->codes == CODES_4 && !layout->levels && layout_halves(layout) == 1;
}

static ChunkKernel *chunk_kernel(const Layout *layout) {
    const bool has_offsets = layout->offset != OFFSET_NONE;
    if (has_plain_nibbles(layout))
        return has_offsets ? multiply_offset_nibbles : multiply_nibbles;
    if (layout_halves(layout) == 2)
        return has_offsets ? multiply_offset_halves : multiply_halves;
    return has_offsets ? multiply_offset_blocks : multiply_blocks;
}

static void multiply_pair(const MatmulArgs *args, const int panels[PAIR], Batch *batch) {
    const Layout *layout = args->layout;
    const size_t bytes = layout_panel_bytes(layout, args->depth);
    const int rows = range_size(batch->rows);

    for (int p = 0; p < PAIR; p++)
        reader_start(&batch->readers[p], args, (const char *)args->weights + panels[p] * bytes, 0);
    while (read_chunk_avx512(&batch->readers[0]) && read_chunk_avx512(&batch->readers[1])) {
        for (int p = 0; p < PAIR; p++) {
            Chunk *chunk = &batch->readers[p].chunk;
            batch->ahead[p] =
                prefetch_over(chunk->begin + LONGEST_CHUNK_BYTES, chunk->end - chunk->begin,
                              CEIL_DIV(rows, PAIR_ROWS) * chunk->blocks);
            if (layout->codes != CODES_8 && !has_plain_nibbles(layout))
                expand_bytes_avx512(layout, chunk, &batch->expanded[p]);
        }
        chunk_kernel(layout)(args, batch);
    }
    for (int p = 0; p < (panels[1] > panels[0] ? PAIR : 1); p++)
        finish_tile(args, batch->sums[p], batch->rows.begin, rows, panels[p], 1);
}

// A pair has a panel from each half of the weights, so that each half is read as one stream. An odd
// panel is paired with itself.
void matmul_int8_codes_avx512(const MatmulArgs *args) {
    if (args->rows <= FEW_DOT_ROWS && matmul_int8_few_avx512(args))
        return;
    _Static_assert(BATCH_ROWS <= HALF_BLOCK * PANEL_ROWS, "the totals fit in `expanded`");
    const int apart = CEIL_DIV(args->panels, PAIR);
    Batch batch;
    batch.totals = args->expanded;
    for (int row = 0; row < args->rows; row += BATCH_ROWS) {
        batch.rows = (Range){row, MIN(row + BATCH_ROWS, args->rows)};
        list_totals(args, batch.rows, args->expanded);
        for (int first = 0, second = apart; first < apart; first++, second++)
            multiply_pair(args, (int[]){first, second < args->panels ? second : first}, &batch);
    }
}
