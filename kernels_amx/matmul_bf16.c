// Matmul on tiles, in blocks of 32 rows by 32 columns: each tile that is loaded is used twice. A
// pair of panels meets all the rows in turn. While the tiles work on a block, the vector units
// write out the one before it, and the next pair comes into L2.
#include "kernels_amx/kernels.h"
#include "kernels_amx/tiles.h"
#include "kernels_avx512/kernels.h"
#include "kernels_simd/epilogue.h"
#include "kernels_simd/prefetch.h"

enum {
    RESIDENT_BYTES = 32 << 10, // that can stay in L1 while the other operand streams past
};

typedef enum {
    STREAM_NEITHER,
    STREAM_INPUT,
    STREAM_WEIGHTS,
} Streaming;

typedef struct {
    int row, rows, panel, panels;
} Block;

// What goes on beside the tiles.
typedef struct {
    Prefetch next_panels;
    Block unwritten; // the part of the last block that is still only in `sums`
    RowSums *sums;   // of its first row
    int rows_a_step;
    bool adds_panels;
} SideWork;

INLINE void write_rows(const MatmulArgs *args, SideWork *side, int most) {
    Block *block = &side->unwritten;
    const int rows = MIN(most, block->rows);
    if (rows == 0)
        return;
    for (RowSums *row = side->sums; side->adds_panels && row < side->sums + rows; row++)
        vector_store(row->panel[0], vector_load(row->panel[0]) + vector_load(row->panel[1]));
    finish_tile(args, side->sums, block->row, rows, block->panel,
                side->adds_panels ? 1 : block->panels);
    side->sums += rows;
    block->row += rows;
    block->rows -= rows;
}

#define LOAD(streams, ...)                                                                         \
    if (streams)                                                                                   \
        TILE_STREAM(__VA_ARGS__);                                                                  \
    else                                                                                           \
        TILE_LOAD(__VA_ARGS__)

// Leaves the block's sums in the tiles, and the last block written out.
INLINE void multiply_block(const MatmulArgs *args, Block block, Streaming streaming,
                           SideWork *side) {
    const size_t stride = args->input_stride * sizeof(uint16_t);
    const size_t panel = panel_bytes(FLOAT_BF16, args->depth);
    const char *input = (const char *)args->input + block.row * stride;
    const char *weights = (const char *)args->weights + block.panel * panel;
    const bool two_halves = block.rows > TILE_HEIGHT, two_panels = block.panels == 2;

    TILE_ZERO(SUMS_00);
    TILE_ZERO(SUMS_01);
    TILE_ZERO(SUMS_10);
    TILE_ZERO(SUMS_11);
    for (const char *end = weights + panel; weights < end;
         input += TILE_ROW_BYTES, weights += TILE_HEIGHT * TILE_ROW_BYTES) {
        LOAD(streaming == STREAM_INPUT, INPUT_0, input, stride);
        LOAD(streaming == STREAM_WEIGHTS, WEIGHTS_0, weights, TILE_ROW_BYTES);
        TILE_DOT_BF16(SUMS_00, INPUT_0, WEIGHTS_0);
        if (two_panels) {
            LOAD(streaming == STREAM_WEIGHTS, WEIGHTS_1, weights + panel, TILE_ROW_BYTES);
            TILE_DOT_BF16(SUMS_01, INPUT_0, WEIGHTS_1);
        }
        if (two_halves) {
            LOAD(streaming == STREAM_INPUT, INPUT_1, input + TILE_HEIGHT * stride, stride);
            TILE_DOT_BF16(SUMS_10, INPUT_1, WEIGHTS_0);
            if (two_panels)
                TILE_DOT_BF16(SUMS_11, INPUT_1, WEIGHTS_1);
        }
        prefetch_step(&side->next_panels, INTO_L2);
        write_rows(args, side, side->rows_a_step);
    }
}

INLINE void store_block(Block block, RowSums *sums) {
    TILE_STORE(SUMS_00, sums[0].panel[0], sizeof *sums);
    TILE_STORE(SUMS_01, sums[0].panel[1], sizeof *sums);
    if (block.rows > TILE_HEIGHT) {
        TILE_STORE(SUMS_10, sums[TILE_HEIGHT].panel[0], sizeof *sums);
        TILE_STORE(SUMS_11, sums[TILE_HEIGHT].panel[1], sizeof *sums);
    }
}

INLINE void multiply_blocks(const MatmulArgs *args, Streaming streaming, bool adds_panels) {
    const size_t bytes = panel_bytes(FLOAT_BF16, args->depth);
    const int steps = args->depth / DEPTH_STEP;
    RowSums sums[BLOCK_SIZE];
    SideWork side = {.rows_a_step = CEIL_DIV(BLOCK_SIZE, steps), .adds_panels = adds_panels};

    for (int panel = 0; panel < args->panels; panel += 2) {
        const int panels = MIN(2, args->panels - panel);
        // Weights that stream keep memory busy by themselves.
        const int next = streaming == STREAM_WEIGHTS ? 0 : MIN(2, args->panels - panel - panels);
        side.next_panels = prefetch_over((const char *)args->weights + (panel + panels) * bytes,
                                         next * bytes, CEIL_DIV(args->rows, BLOCK_SIZE) * steps);
        for (int row = 0; row < args->rows; row += BLOCK_SIZE) {
            const Block block = {row, MIN(BLOCK_SIZE, args->rows - row), panel, panels};
            multiply_block(args, block, streaming, &side);
            store_block(block, sums);
            side.unwritten = block;
            side.sums = sums;
        }
    }
    write_rows(args, &side, BLOCK_SIZE);
}

INLINE void multiply(const MatmulArgs *args, bool adds_panels) {
    tiles_shape(TILE_HEIGHT, TILE_ROW_BYTES);
    if (args->rows <= BLOCK_SIZE)
        multiply_blocks(args, STREAM_WEIGHTS, adds_panels);
    else if (2 * panel_bytes(FLOAT_BF16, args->depth) <= RESIDENT_BYTES)
        multiply_blocks(args, STREAM_INPUT, adds_panels);
    else
        multiply_blocks(args, STREAM_NEITHER, adds_panels);
}

void matmul_bf16_bf16_amx(const MatmulArgs *args) {
    if (args->rows <= args->vector_rows)
        matmul_bf16_bf16_avx512(args);
    else
        multiply(args, false);
}

void matmul_bf16_terms_amx(const MatmulArgs *args) {
    multiply(args, true);
}
