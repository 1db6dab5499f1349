// What the kernels for a few rows of integers share. On some CPUs, one sequential stream leaves a
// core short of its bandwidth. There the panels are read as several, a part of each in turn.
#pragma once

#include "kernels_simd/int8_block.h"

enum {
    STREAMS = 4
};

typedef struct {
    ScaleCursor cursor;
    Affines groups[2];
    RowSums sums[TILE_ROWS];
} Stream;

static inline int stream_count(int prefetch_bytes) {
    return prefetch_bytes >= ONE_STREAM_PREFETCH ? 1 : STREAMS;
}

// Runs `body` for every `step`-th stream. That is unrolled for one row, so that each stream has
// load instructions of its own for the CPU to follow. More rows would take too long to compile.
#define WITH_EACH_STREAM(stream, streams, count, step, rows, body)                                 \
    if ((rows) == 1) {                                                                             \
        UNROLL                                                                                     \
        for (int i = 0; i < STREAMS; i++) {                                                        \
            Stream *const(stream) = &(streams)[i];                                                 \
            if (i < (count))                                                                       \
                (body);                                                                            \
        }                                                                                          \
    } else {                                                                                       \
        for (Stream * (stream) = (streams); (stream) < (streams) + (count); (stream) += (step))    \
            (body);                                                                                \
    }

// Returns the codes of the stream's next block, and brings its `groups` up to date.
INLINE const char *next_block(Stream *stream, const Layout *layout, Codes codes, bool is_plain,
                              int prefetch_bytes) {
    const char *block = is_plain ? read_plain_block(&stream->cursor, layout, codes, stream->groups)
                                 : TIERED(read_block)(&stream->cursor, stream->groups);
    if (prefetch_bytes > 0)
        prefetch_block(block + prefetch_bytes, codes);
    return block;
}

// Takes a tile of rows through the panel that each stream is at.
typedef void StreamsKernel(const MatmulArgs *args, Range tile, Stream *streams, int count);

// The kernel subtracts `bias` from each level. A second tile of rows finds the panels in the cache.
static inline void multiply_streams(const MatmulArgs *args, StreamsKernel *kernel, int tile_rows,
                                    int most_streams, int bias) {
    const size_t bytes = layout_panel_bytes(args->layout, args->depth);
    const int apart = CEIL_DIV(args->panels, most_streams);
    Stream streams[STREAMS];
    for (int first = 0; first < apart; first++) {
        for (int row = 0, rows; row < args->rows; row += rows) {
            rows = next_rows(args->rows - row, tile_rows);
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
