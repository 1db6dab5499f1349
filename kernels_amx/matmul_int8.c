// Matmul of int8 input by integer codes, on tiles. Scales change every 32 or 16 columns, so a tile
// cannot accumulate: each such group's exact product is stored, and vectors scale it in FP32.
//
// A product takes over a hundred cycles to get from its loads into memory. So the work is cut into
// jobs, and the vectors scale one job while the tiles multiply the next.
#include "kernels_amx/kernels.h"
#include "kernels_amx/tiles.h"
#include "kernels_avx512/kernels.h"
#include "kernels_simd/epilogue.h"
#include "kernels_simd/panel_reader.h"
#include "kernels_simd/prefetch.h"

enum {
    BATCH_TILES = 8, // of rows, that share one expansion of a chunk
    AHEAD_BYTES = 16 << 10,
};

// A tile of rows times a chunk of a panel.
typedef struct {
    const InputBlock *input; // of the first row and column
    RowSums *sums;
    int panel, row, column, groups;
} Job;

// One group, on its way from the tiles to the vectors.
typedef struct {
    Bytes dots[TILE_HEIGHT];
    Affines affines;
} Slot;

typedef struct {
    const MatmulArgs *args;
    Prefetch prefetch;
    Job waiting; // its products are in the slots
    Slot slots[2 * CHUNK_BLOCKS];
} Pipeline;

#define MULTIPLY_IN(sums, input_tile, weights_tile)                                                \
    case sums:                                                                                     \
        TILE_ZERO(sums);                                                                           \
        TILE_LOAD(input_tile, input, stride);                                                      \
        TILE_LOAD(weights_tile, levels, LINE_BYTES);                                               \
        TILE_DOT_INT8(sums, input_tile, weights_tile);                                             \
        TILE_STORE(sums, slot->dots, sizeof *slot->dots);                                          \
        break

// The CPU does not rename tile registers, so groups take turns at them.
INLINE void multiply_group(unsigned turn, const int8_t *input, size_t stride, const char *levels,
                           Slot *slot) {
    switch (turn % 4) {
        MULTIPLY_IN(SUMS_00, INPUT_0, WEIGHTS_0);
        MULTIPLY_IN(SUMS_01, INPUT_1, WEIGHTS_1);
        MULTIPLY_IN(SUMS_10, INPUT_0, WEIGHTS_0);
        MULTIPLY_IN(SUMS_11, INPUT_1, WEIGHTS_1);
    }
}

// `total` says which of an InputBlock's sums is the group's.
INLINE void scale_group(const Slot *slot, const InputBlock *input, size_t stride, size_t total,
                        int height, Vector sums[TILE_HEIGHT]) {
    const Vector scale = slot->affines.scale[0], offset = slot->affines.offset[0];
    UNROLL
    for (int r = 0; r < height; r++, input += stride) {
        __asm__("" : "+r"(input)); // or GCC keeps an address for each row, and spills them
        sums[r] = vector_fma(vector_from_quads(slot->dots[r]), scale * input->scale,
                             vector_fma(offset, vector_of(input->sums[total]), sums[r]));
    }
}

// Scales the waiting job's products, and puts those of `next` in their slots.
INLINE void overlap(Pipeline *pipeline, Job next, const Chunk *chunk, unsigned halves, int height) {
    const size_t stride = pipeline->args->input_stride / DEPTH_STEP;
    const Job job = pipeline->waiting;

    Vector sums[TILE_HEIGHT];
    UNROLL
    for (int r = 0; r < height; r++)
        sums[r] = job.column > 0 ? vector_load(job.sums[r].panel[0]) : vector_of(0);

    for (unsigned group = 0; group < (unsigned)MAX(job.groups, next.groups); group++) {
        const size_t block = group / halves, half = group % halves;
        Slot *slot = &pipeline->slots[group];
        if (group < (unsigned)job.groups)
            scale_group(slot, job.input + block, stride, halves == 2 ? half : 2, height, sums);
        if (group < (unsigned)next.groups) {
            slot->affines = chunk->groups[block][half];
            multiply_group(group, next.input[block].codes + half * HALF_BLOCK,
                           stride * sizeof(InputBlock),
                           chunk->codes[block] + half * HALF_BLOCK * PANEL_ROWS, slot);
        }
        prefetch_step(&pipeline->prefetch, INTO_L2);
    }

    if (job.groups == 0)
        return;
    UNROLL
    for (int r = 0; r < height; r++)
        vector_store(job.sums[r].panel[0], sums[r]);
}

// Finishes the waiting job, and leaves `next` waiting. Either may have no groups.
static void advance(Pipeline *pipeline, Job next, const Chunk *chunk, int height) {
    const MatmulArgs *args = pipeline->args;
    const int halves = layout_halves(args->layout);
    if (halves == 2) {
        WITH_CONSTANT_ROWS(pairs, height / 2, overlap(pipeline, next, chunk, 2, 2 * pairs))
    } else {
        WITH_CONSTANT_ROWS(pairs, height / 2, overlap(pipeline, next, chunk, 1, 2 * pairs))
    }
    const Job *job = &pipeline->waiting;
    if (job->column + job->groups / halves * DEPTH_STEP == args->depth)
        finish_tile(args, job->sums, job->row, MIN(height, args->rows - job->row), job->panel, 1);
    pipeline->waiting = next;
}

// Queues the jobs of some rows and one panel. `sums` has room for those rows, in whole tiles.
static void multiply_batch(Pipeline *pipeline, Range rows, int height, int panel,
                           const char *weights, RowSums *sums) {
    const MatmulArgs *args = pipeline->args;
    PanelReader reader;
    ChunkBytes levels;
    for (reader_start(&reader, args, weights, 0); read_chunk_avx512(&reader);) {
        Chunk *chunk = &reader.chunk;
        expand_bytes_avx512(args->layout, chunk, &levels); // 8-bit codes too: it aligns them
        for (int row = rows.begin; row < rows.end; row += height) {
            const Job job = {
                .input = (const InputBlock *)args->input +
                         (row * args->input_stride + chunk->column) / DEPTH_STEP,
                .sums = sums + (row - rows.begin),
                .panel = panel,
                .row = row,
                .column = chunk->column,
                .groups = chunk->blocks * layout_halves(args->layout),
            };
            advance(pipeline, job, chunk, height);
        }
    }
}

void matmul_int8_codes_amx(const MatmulArgs *args) {
    if (args->rows <= args->vector_rows) {
        matmul_int8_codes_avx512(args);
        return;
    }
    // Every row of a tile costs time, so tiles share the rows evenly.
    const int tiles = CEIL_DIV(args->rows, TILE_HEIGHT);
    const int height = ROUND_UP(CEIL_DIV(args->rows, tiles), 2), batch = BATCH_TILES * height;
    const int group = DEPTH_STEP / layout_halves(args->layout);
    tiles_shape(height, group);

    const size_t bytes = layout_panel_bytes(args->layout, args->depth);
    const char *weights = args->weights;
    size_t fetched = 0;
    RowSums sums[BATCH_TILES * TILE_HEIGHT];
    Pipeline pipeline;
    pipeline.args = args;
    pipeline.waiting = (Job){0};
    for (int panel = 0; panel < args->panels; panel++) {
        const size_t ahead = MIN((panel + 1) * bytes + AHEAD_BYTES, args->panels * bytes);
        pipeline.prefetch =
            prefetch_over(weights + fetched, ahead - fetched, tiles * args->depth / group);
        fetched = ahead;
        for (int row = 0; row < args->rows; row += batch)
            multiply_batch(&pipeline, (Range){row, MIN(row + batch, args->rows)}, height, panel,
                           weights + panel * bytes, sums);
    }
    advance(&pipeline, (Job){0}, NULL, height);
}
