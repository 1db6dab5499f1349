// Reads a panel of codes, a chunk at a time. engine/kernel/layout.h says how it lies.
#pragma once

#ifdef __AVX512F__
#include "kernels_simd/bytes_avx512.h"
#else
#include "kernels_simd/bytes_avx2.h"
#endif
#include "kernels_simd/simd.h"

enum {
    FP8_FACTOR = 256, // that vector_load_fp8 leaves out
    CHUNK_BLOCKS = 8,
    CODE_PREFETCH_BYTES = 4096,
    LONGEST_CHUNK_BYTES = 5120, // about: 8-bit codes, with two scales of 32 bits a block
};

// Affine, for all the rows of a panel.
typedef struct {
    Vector scale[PANEL_VECTORS], offset[PANEL_VECTORS];
} Affines;

// A place in a panel, before a block.
typedef struct {
    const Layout *layout;
    const char *at;
    int column, group_end, span_end;
    float shift; // from a level as the kernel takes it, to one that the scale alone makes a weight
    bool has_offsets; // beyond that
    Affines outer;
} ScaleCursor;

// The offsets will be for levels from which the kernel subtracts `bias`.
static inline void cursor_start(ScaleCursor *cursor, const Layout *layout, const char *panel,
                                int bias) {
    cursor->layout = layout;
    cursor->at = panel;
    cursor->column = cursor->group_end = 0;
    cursor->span_end = layout->span > 0 ? 0 : -1;
    cursor->has_offsets = layout->offset != OFFSET_NONE;
    cursor->shift = (float)(bias - (layout->offset == OFFSET_ZERO_POINT ? 0 : layout->zero));
}

// Returns the next block's codes. If a group starts in it, that goes to `groups`, with any second.
const char *TIERED(read_block)(ScaleCursor *cursor, Affines groups[2]);

// The most common layouts have just a scale of 16 bits for each block.
static inline bool layout_is_plain(const Layout *layout) {
    return layout->group == DEPTH_STEP && layout->offset == OFFSET_NONE &&
           (layout->scale == SCALE_F16 || layout->scale == SCALE_BF16);
}

// As read_block, for those. It keeps only the cursor's `at` up to date.
INLINE const char *read_plain_block(ScaleCursor *cursor, const Layout *layout, Codes codes,
                                    Affines *group) {
    const uint16_t *scales = (const uint16_t *)cursor->at;
    const char *block = (const char *)(scales + PANEL_ROWS);
    cursor->at = block + block_code_bytes(codes);
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        group->scale[v] = layout->scale == SCALE_F16 ? vector_load_f16(scales + v * LANES)
                                                     : vector_load_bf16(scales + v * LANES);
        group->offset[v] = group->scale[v] * cursor->shift;
    }
    return block;
}

// Some blocks of a panel, with their scales decoded. It fits in L1 beside a kernel's input.
typedef struct {
    int column, blocks;
    const char *begin, *end; // of what it takes in the panel
    const char *codes[CHUNK_BLOCKS];
    const Affines *groups[CHUNK_BLOCKS]; // each is followed by its second half's, if groups are 16
} Chunk;

typedef struct {
    Chunk chunk;
    ScaleCursor cursor;
    int depth;
    unsigned groups_read;
    Affines ring[2 * CHUNK_BLOCKS];
} PanelReader;

static inline void reader_start(PanelReader *reader, const MatmulArgs *args, const char *panel,
                                int bias) {
    cursor_start(&reader->cursor, args->layout, panel, bias);
    reader->groups_read = 0;
    reader->depth = args->depth;
}

// Fills in `reader->chunk`. False at the panel's end.
bool TIERED(read_chunk)(PanelReader *reader);

// Each stretch starts where the last one ended. It reaches past the next chunk, whose scales are
// all read at once.
static inline Lookahead lookahead_after(const Chunk *chunk, int count) {
    return lookahead_over(chunk->begin + LONGEST_CHUNK_BYTES, chunk->end - chunk->begin, count);
}

// As much as a block and its scales take.
INLINE void prefetch_block(const char *from, Codes codes) {
    UNROLL
    for (size_t line = 0; line <= block_code_bytes(codes); line += CACHE_LINE)
        __builtin_prefetch(from + line);
}

// For a kernel that takes each block of a chunk once, and so reads memory evenly.
INLINE void prefetch_after(const char *block, Codes codes) {
    prefetch_block(block + CODE_PREFETCH_BYTES, codes);
}

INLINE Bytes bytes_in_order(Bytes x) {
    return (Bytes)in_order((Vector)x);
}

// Line `i` of a block as it would be with 4 bits, but for the top bit of each nibble.
INLINE Bytes read_three_bits(const char *lines, int i) {
    if (i < 3)
        return bytes_load(lines + i * LINE_BYTES);
    Bytes line = bytes_of(0);
    UNROLL
    for (int bit = 0; bit < 3; bit++)
        line |= bytes_shift(bytes_load(lines + bit * LINE_BYTES), bit - 3) & bytes_of(0x11 << bit);
    return line;
}

// The levels of quad `q` of a block, for the rows of vector `v`. `table` may be NULL. Indices must
// go through look_up_block first.
INLINE Bytes read_levels(Codes codes, const Bytes *table, const char *block, int q, size_t v) {
    const char *lines = block + v * sizeof(Bytes);
    if (codes == CODES_8)
        return bytes_load(lines + q * LINE_BYTES);
    const Bytes low =
        codes == CODES_2
            ? bytes_shift(bytes_load(lines + q / 4 * LINE_BYTES), -2 * (q % 4)) & bytes_of(3)
        : codes == CODES_3
            ? bytes_shift(read_three_bits(lines, q / 2), -4 * (q % 2)) & bytes_of(7)
            : bytes_shift(bytes_load(lines + q / 2 * LINE_BYTES), -4 * (q % 2)) & bytes_of(15);
    if (codes <= CODES_4)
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
// It prefetches nothing.
typedef struct {
    Bytes of_block[CHUNK_BLOCKS][BLOCK_QUADS][PANEL_VECTORS];
} ChunkBytes;

void TIERED(expand_bytes)(const Layout *layout, Chunk *chunk, ChunkBytes *out);

// Expands a chunk of any codes to a part of a panel of `type`, F32 or BF16.
void TIERED(expand_floats)(const Layout *layout, const Chunk *chunk, FloatType type, void *out);
