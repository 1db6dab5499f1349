// Reads a panel of codes, a chunk at a time. engine/kernel/layout.h says how it lies.
#pragma once

#ifdef __AVX512F__
#include "kernels_avx512/bytes.h"
#else
#include "kernels_avx2/bytes.h"
#endif
#include "kernels_simd/simd.h"

enum {
    FP8_FACTOR = 256, // that vector_load_fp8 leaves out
    CHUNK_BLOCKS = 8,
    CODE_PREFETCH_BYTES = 4096,
};

// Affine, for all the rows of a panel.
typedef struct {
    Vector scale[PANEL_VECTORS], offset[PANEL_VECTORS];
} Affines;

// Some blocks of a panel, with their scales decoded. It fits in L1 beside a kernel's input.
typedef struct {
    int column, blocks;
    const char *codes[CHUNK_BLOCKS];
    const Affines *groups[CHUNK_BLOCKS]; // each is followed by its second half's, if groups are 16
} Chunk;

typedef struct {
    Chunk chunk;
    const Layout *layout;
    const char *at;
    int depth, bias;
    int group_end, span_end; // columns
    unsigned groups_read;
    Affines outer, ring[2 * CHUNK_BLOCKS];
} PanelReader;

// The offsets will be for levels from which the kernel subtracts `bias`.
static inline void reader_start(PanelReader *reader, const MatmulArgs *args, const char *panel,
                                int bias) {
    reader->chunk.column = reader->chunk.blocks = reader->group_end = 0;
    reader->groups_read = 0;
    reader->layout = args->layout;
    reader->at = panel;
    reader->depth = args->depth;
    reader->bias = bias;
    reader->span_end = args->layout->span > 0 ? 0 : -1;
}

// Fills in `reader->chunk`. False at the panel's end.
bool TIERED(read_chunk)(PanelReader *reader);

// Call it on every block, so that memory is read evenly. It covers the scales between blocks too.
INLINE void prefetch_after(const char *block, Codes codes) {
    UNROLL
    for (size_t line = 0; line <= block_code_bytes(codes); line += CACHE_LINE)
        __builtin_prefetch(block + line + CODE_PREFETCH_BYTES);
}

// The levels of quad `q` of a block, for the rows of vector `v`. `table` may be NULL.
INLINE Bytes read_levels(Codes codes, const Bytes *table, const char *block, int q, size_t v) {
    const char *lines = block + v * sizeof(Bytes);
    if (codes == CODES_8)
        return bytes_load(lines + q * LINE_BYTES);
    const Bytes low =
        bytes_shift(bytes_load(lines + q / 2 * LINE_BYTES), -4 * (q % 2)) & bytes_of(15);
    if (codes == CODES_4)
        return table ? bytes_look_up(*table, low) : low;
    const char *high = lines + NIBBLE_LINES * LINE_BYTES;
    if (codes == CODES_5)
        return low | (bytes_shift(bytes_load(high), 4 - q) & bytes_of(0x10));
    return low |
           (bytes_shift(bytes_load(high + q / 4 * LINE_BYTES), 4 - q % 4 * 2) & bytes_of(0x30));
}

static inline int layout_halves(const Layout *layout) {
    return layout->group == HALF_BLOCK ? 2 : 1;
}

// Expands a chunk of integer codes to their levels, laid out as 8-bit codes, and points it at them.
typedef struct {
    Bytes of_block[CHUNK_BLOCKS][BLOCK_QUADS][PANEL_VECTORS];
} ChunkBytes;

void TIERED(expand_bytes)(const Layout *layout, Chunk *chunk, ChunkBytes *out);
