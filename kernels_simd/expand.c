// Expands panels of codes into the cache, so that a batch pays for decoding them only once.
#include "kernels_simd/look_up.h"

// Runs `body` with `codes` and `table` as constants. It is not for short codes.
#define WITH_CONSTANT_CODES(layout, body)                                                          \
    switch ((layout)->codes) {                                                                     \
        CODES_CASE(CODES_FP8, NULL, body)                                                          \
        CODES_CASE(CODES_5, NULL, body)                                                            \
        CODES_CASE(CODES_6, NULL, body)                                                            \
        CODES_CASE(CODES_8, NULL, body)                                                            \
    default:                                                                                       \
        if ((layout)->levels) {                                                                    \
            const Bytes levels = bytes_table((layout)->levels);                                    \
            CODES_BODY(CODES_4, &levels, body)                                                     \
        } else {                                                                                   \
            CODES_BODY(CODES_4, NULL, body)                                                        \
        }                                                                                          \
    }
#define CODES_CASE(value, table_value, body)                                                       \
    case value:                                                                                    \
        CODES_BODY(value, table_value, body)                                                       \
        break;
#define CODES_BODY(value, table_value, body)                                                       \
    {                                                                                              \
        const Codes codes = value;                                                                 \
        const Bytes *const table = table_value;                                                    \
        body;                                                                                      \
    }

// Those of under 4 bits a column.
static bool are_short(Codes codes) {
    return codes > CODES_FP8 && codes < CODES_4;
}

// The four columns of quad `q`, for the rows of vector `v`.
INLINE void decode_quad(Codes codes, const Bytes *table, const char *block, const Affines *group,
                        int q, size_t v, Vector columns[QUAD]) {
    if (codes == CODES_FP8) {
        UNROLL
        for (int i = 0; i < QUAD; i++)
            columns[i] = vector_load_fp8(block + (q * QUAD + i) * PANEL_ROWS + v * LANES) *
                         (group->scale[v] * (float)FP8_FACTOR);
        return;
    }
    const Bytes levels = read_levels(codes, table, block, q, v);
    UNROLL
    for (int i = 0; i < QUAD; i++)
        columns[i] = vector_fma(vector_from_quads(bytes_shift(levels, -8 * i) & bytes_of_quad(255)),
                                group->scale[v], group->offset[v]);
}

// Two columns as a pair of BF16. Ties round away from zero, which takes fewer steps than to even.
INLINE Bytes pair_up(Vector first, Vector second) {
    return (Bytes)(((Quads)first + BF16_HALF_STEP) >> 16 |
                   (((Quads)second + BF16_HALF_STEP) & BF16_MASK));
}

INLINE void to_floats(const Chunk *chunk, Codes codes, const Bytes *table, int halves,
                      FloatType type, char *out) {
    for (int b = 0; b < chunk->blocks; b++) {
        prefetch_after(chunk->codes[b], codes);
        UNROLL
        for (int q = 0; q < BLOCK_QUADS; q++, out += QUAD * PANEL_ROWS * float_size(type)) {
            const Affines *group = &chunk->groups[b][q < BLOCK_QUADS / 2 ? 0 : halves - 1];
            for (size_t v = 0; v < PANEL_VECTORS; v++) {
                Vector w[QUAD];
                decode_quad(codes, table, chunk->codes[b], group, q, v, w);
                char *lines = out + v * sizeof(Vector);
                for (size_t i = 0; type == FLOAT_F32 && i < QUAD; i++)
                    bytes_store(lines + i * LINE_BYTES, (Bytes)w[i]);
                for (size_t i = 0; type == FLOAT_BF16 && i < QUAD / 2; i++)
                    bytes_store(lines + i * LINE_BYTES, pair_up(w[2 * i], w[2 * i + 1]));
            }
        }
    }
}

void TIERED(expand_floats)(const Layout *layout, const Chunk *chunk, FloatType type, void *out) {
    const int halves = layout_halves(layout);
    static const Layout byte_layout = {.codes = CODES_8};
    ChunkBytes bytes;
    Chunk widened;
    if (are_short(layout->codes)) {
        for (int b = 0; b < chunk->blocks; b++)
            prefetch_after(chunk->codes[b], CODES_3);
        widened = *chunk;
        TIERED(expand_bytes)(layout, &widened, &bytes);
        chunk = &widened;
        layout = &byte_layout;
    }
    if (HAS_BF16_MATMUL && type == FLOAT_BF16) {
        WITH_CONSTANT_CODES(layout, to_floats(chunk, codes, table, halves, FLOAT_BF16, out))
    } else {
        WITH_CONSTANT_CODES(layout, to_floats(chunk, codes, table, halves, FLOAT_F32, out))
    }
}

static void expand_panel(const MatmulArgs *args, const char *panel, FloatType type, char *out) {
    PanelReader reader;
    for (reader_start(&reader, args, panel, 0); TIERED(read_chunk)(&reader);)
        TIERED(expand_floats)
    (args->layout, &reader.chunk, type, out + panel_bytes(type, reader.chunk.column));
}

void TIERED(multiply_expanded)(const MatmulArgs *args, FloatType type,
                               void (*multiply)(const MatmulArgs *)) {
    const size_t packed = layout_panel_bytes(args->layout, args->depth);
    const size_t expanded = panel_bytes(type, args->depth);
    MatmulArgs part = *args;
    part.weights = args->expanded;
    for (int panel = 0; panel < args->panels; panel += part.panels) {
        part.panels = MIN((int)(expanded_bytes(args->depth) / expanded), args->panels - panel);
        part.out = args->out + panel_out_column(args->epilogue, panel);
        for (int i = 0; i < part.panels; i++)
            expand_panel(args, (const char *)args->weights + (panel + i) * packed, type,
                         (char *)args->expanded + i * expanded);
        multiply(&part);
    }
}

INLINE void to_bytes(Chunk *chunk, Codes codes, const Bytes *table, ChunkBytes *out) {
    for (int b = 0; b < chunk->blocks && codes != CODES_FP8; b++) {
        NibbleBlock nibbles;
        const bool looks_up = codes_are_indices(codes);
        const char *block =
            looks_up ? look_up_block(codes, chunk->codes[b], &nibbles) : chunk->codes[b];
        UNROLL
        for (int q = 0; q < BLOCK_QUADS; q++)
            for (size_t v = 0; v < PANEL_VECTORS; v++)
                out->of_block[b][q][v] =
                    read_levels(looks_up ? CODES_4 : codes, table, block, q, v);
        chunk->codes[b] = (const char *)out->of_block[b];
    }
}

void TIERED(expand_bytes)(const Layout *layout, Chunk *chunk, ChunkBytes *out) {
    static const uint8_t own_levels[16] = {0, 1, 2, 3, 4, 5, 6, 7};
    const Bytes short_levels = bytes_table(layout->levels ? layout->levels : own_levels);
    switch (layout->codes) {
        CODES_CASE(CODES_IQ2_XXS, &short_levels, to_bytes(chunk, codes, table, out))
        CODES_CASE(CODES_IQ2_XS, &short_levels, to_bytes(chunk, codes, table, out))
        CODES_CASE(CODES_IQ2_S, &short_levels, to_bytes(chunk, codes, table, out))
        CODES_CASE(CODES_IQ3_XXS, &short_levels, to_bytes(chunk, codes, table, out))
        CODES_CASE(CODES_2, &short_levels, to_bytes(chunk, codes, table, out))
        CODES_CASE(CODES_3, &short_levels, to_bytes(chunk, codes, table, out))
    default:
        WITH_CONSTANT_CODES(layout, to_bytes(chunk, codes, table, out))
    }
}
