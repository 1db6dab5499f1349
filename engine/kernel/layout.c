#include "engine/kernel/layout.h"

// Walks a panel of codes, and says where each block's numbers are.
typedef struct {
    const Layout *layout;
    size_t outer_size, scale_size, offset_size; // of one row's
    size_t scale_bytes;                         // of all the rows'
    size_t span_at, group_at, codes_at;         // of the current block
    size_t end;
} Walk;

static Walk walk_of(const Layout *layout) {
    const size_t scale = scale_size(layout->scale);
    return (Walk){
        .layout = layout,
        .outer_size = layout->span > 0 ? float_size(outer_scale_type(layout->scale)) : 0,
        .scale_size = scale,
        .scale_bytes = panel_scale_bytes(layout->scale),
        .offset_size = layout->offset == OFFSET_ADDED ? scale : layout->offset == OFFSET_ZERO_POINT,
    };
}

static size_t span_bytes(const Walk *walk) {
    return PANEL_ROWS * walk->outer_size * (walk->layout->offset == OFFSET_ADDED ? 2 : 1);
}

static size_t group_bytes(const Walk *walk) {
    return walk->scale_bytes + PANEL_ROWS * walk->offset_size;
}

// Returns how many groups start in the block.
static int walk_to(Walk *walk, int column) {
    const Layout *layout = walk->layout;
    const int groups = layout->group == HALF_BLOCK ? 2 : column % layout->group == 0;
    if (groups > 0) {
        if (layout->span > 0 && column % layout->span == 0) {
            walk->span_at = walk->end;
            walk->end += span_bytes(walk);
        }
        walk->group_at = walk->end;
        walk->end += groups * group_bytes(walk);
    }
    walk->codes_at = walk->end;
    walk->end += block_code_bytes(layout->codes);
    return groups;
}

size_t layout_panel_bytes(const Layout *layout, int columns) {
    if (layout->codes == CODES_NONE)
        return panel_bytes(layout->type, columns);
    const Walk walk = walk_of(layout);
    const int depth = panel_depth(columns);
    return (layout->span > 0 ? CEIL_DIV(depth, layout->span) * span_bytes(&walk) : 0) +
           CEIL_DIV(depth, layout->group) * group_bytes(&walk) +
           depth / DEPTH_STEP * block_code_bytes(layout->codes);
}

static float float_of_type(FloatType type, uint32_t bits) {
    return type == FLOAT_F32    ? float_from_bits(bits)
           : type == FLOAT_BF16 ? float_from_bf16((uint16_t)bits)
                                : float_from_f16((uint16_t)bits);
}

static float scale_value(const Layout *layout, uint32_t bits, uint32_t outer_bits) {
    const ScaleType type = layout->scale;
    if (type <= SCALE_F32)
        return float_of_type((FloatType)type, bits);
    const float inner = type == SCALE_E4M3   ? float_from_e4m3((uint8_t)bits)
                        : type == SCALE_E8M0 ? float_from_bits(bits << 23)
                        : type == SCALE_ODD  ? (float)(2 * bits + 1) / (float)layout->divisor
                                             : (float)(int8_t)bits;
    return inner * float_of_type(outer_scale_type(type), outer_bits);
}

Affine layout_affine(const Layout *layout, GroupBits bits) {
    const float scale = scale_value(layout, bits.scale, bits.outer_scale);
    const int zero = layout->offset == OFFSET_ZERO_POINT ? (int)bits.offset : layout->zero;
    const float added =
        layout->offset == OFFSET_ADDED ? scale_value(layout, bits.offset, bits.outer_offset) : 0;
    return (Affine){scale, added - scale * (float)zero};
}

// Item `index` of an array of little-endian numbers, each of 0, 1, 2 or 4 bytes.
static void put_bits(char *array, size_t size, int index, uint32_t bits) {
    for (size_t i = 0; i < size; i++)
        array[index * size + i] = (char)(bits >> 8 * i);
}

static uint32_t get_bits(const char *array, size_t size, int index) {
    uint32_t bits = 0;
    for (size_t i = 0; i < size; i++)
        bits |= (uint32_t)(uint8_t)array[index * size + i] << 8 * i;
    return bits;
}

static void put_group(const Walk *walk, char *panel, int row, int half, GroupBits bits) {
    char *group = panel + walk->group_at + half * group_bytes(walk);
    if (walk->layout->scale == SCALE_ODD)
        put_bits(group, 4, row % 2,
                 get_bits(group, 4, row % 2) | bits.scale << odd_scale_shift(row));
    else
        put_bits(group, walk->scale_size, row, bits.scale);
    put_bits(group + walk->scale_bytes, walk->offset_size, row, bits.offset);
    put_bits(panel + walk->span_at, walk->outer_size, row, bits.outer_scale);
    if (walk->layout->offset == OFFSET_ADDED)
        put_bits(panel + walk->span_at, walk->outer_size, PANEL_ROWS + row, bits.outer_offset);
}

static GroupBits get_group(const Walk *walk, const char *panel, int row, int half) {
    const char *group = panel + walk->group_at + half * group_bytes(walk);
    const size_t outer_offset = walk->layout->offset == OFFSET_ADDED ? walk->outer_size : 0;
    return (GroupBits){
        walk->layout->scale == SCALE_ODD ? get_bits(group, 4, row % 2) >> odd_scale_shift(row) & 15
                                         : get_bits(group, walk->scale_size, row),
        get_bits(group + walk->scale_bytes, walk->offset_size, row),
        get_bits(panel + walk->span_at, walk->outer_size, row),
        get_bits(panel + walk->span_at, outer_offset, PANEL_ROWS + row),
    };
}

static const uint32_t each_byte = 0x01010101;

// For the functions whose `codes` must be a constant.
#define INLINE static inline __attribute__((always_inline))

enum {
    BLOCK_OCTETS = DEPTH_STEP / sizeof(Octet)
};

// Where the low byte of a row's index `i` is in a block.
static size_t index_at(int row, int i) {
    return (1 + i / 4) * LINE_BYTES + row * QUAD + i % 2 * 2 + i / 2 % 2;
}

static int top_bits_shift(int i) {
    return i % 2 * 4 + i / 2 * 2;
}

INLINE void put_indices(Codebook book, uint8_t *block, int row, const uint8_t *from) {
    const int each = book.bits / 2;
    uint32_t signs = 0, top_bits = 0;
#pragma GCC unroll 4
    for (int o = 0; o < BLOCK_OCTETS; o++) {
        Octet octet;
        memcpy(&octet, from + o * sizeof octet, sizeof octet);
        signs |= (spread_four_bits(octet.signs) | spread_four_bits(octet.signs >> 4) << 4) << o;
        for (int i = 0; i < each; i++)
            block[index_at(row, o * each + i)] = (uint8_t)octet.indices[i];
        top_bits |= octet.indices[0] >> 8 << top_bits_shift(o);
    }
    memcpy(block + row * QUAD, &signs, QUAD);
    if (book.size > 256)
        block[2 * LINE_BYTES + row] = (uint8_t)top_bits;
}

static Octet get_octet(Codebook book, const uint8_t *block, int row, int o) {
    const int each = book.bits / 2;
    Octet octet = {0};
    for (int i = 0; i < each; i++)
        octet.indices[i] = block[index_at(row, o * each + i)];
    if (book.size > 256)
        octet.indices[0] |= (block[2 * LINE_BYTES + row] >> top_bits_shift(o) & 3) << 8;
    for (int i = 0; i < 2 * QUAD; i++)
        octet.signs |= (block[row * QUAD + i % QUAD] >> (i / QUAD * 4 + o) & 1U) << i;
    return octet;
}

// `from` is a block of a LooseRow's codes. A word holds one row's codes of one quad.
INLINE void put_codes(Codes codes, uint8_t *block, int row, const uint8_t *from) {
    if (codes_are_indices(codes)) {
        put_indices(codebook_of(codes), block, row, from);
        return;
    }
    if (codes == CODES_FP8) {
        for (int i = 0; i < DEPTH_STEP; i++)
            block[i * PANEL_ROWS + row] = from[i];
        return;
    }
    uint32_t lines[BLOCK_QUADS] = {0};
#pragma GCC unroll 8
    for (int q = 0; q < BLOCK_QUADS; q++) {
        uint32_t quad;
        memcpy(&quad, from + q * QUAD, sizeof quad);
        if (codes == CODES_8)
            lines[q] = quad;
        else if (codes == CODES_2)
            lines[q / 4] |= quad << q % 4 * 2;
        else
            lines[q / 2] |= (quad & 15 * each_byte) << 4 * (q % 2);
        if (codes == CODES_5)
            lines[NIBBLE_LINES] |= (quad >> 4 & each_byte) << q;
        if (codes == CODES_6)
            lines[NIBBLE_LINES + q / 4] |= (quad >> 4 & 3 * each_byte) << 2 * (q % 4);
    }
#pragma GCC unroll 8
    for (size_t line = 0; line < block_code_bytes(codes) / LINE_BYTES; line++) {
        if (codes == CODES_3)
            lines[line] |= (lines[3] >> line & 0x11 * each_byte) << 3;
        memcpy(block + line * LINE_BYTES + row * QUAD, &lines[line], QUAD);
    }
}

static uint8_t get_code(Codes codes, const uint8_t *block, int row, int column) {
    const int q = column / QUAD;
    const uint8_t *bytes = block + row * QUAD + column % QUAD; // in the first line
    if (codes == CODES_FP8)
        return block[column * PANEL_ROWS + row];
    if (codes == CODES_8)
        return bytes[q * LINE_BYTES];
    if (codes_are_indices(codes)) {
        const Codebook book = codebook_of(codes);
        return (uint8_t)(octet_codes(book, get_octet(book, block, row, q / 2)) >> column % 8 * 8);
    }
    if (codes == CODES_2)
        return bytes[q / 4 * LINE_BYTES] >> q % 4 * 2 & 3;
    if (codes == CODES_3 && q / 2 == 3) {
        int code = 0;
        for (int i = 0; i < 3; i++)
            code |= (bytes[i * LINE_BYTES] >> (q % 2 * 4 + 3) & 1) << i;
        return (uint8_t)code;
    }
    const int high = codes == CODES_5 ? bytes[NIBBLE_LINES * LINE_BYTES] >> q & 1
                     : codes == CODES_6
                         ? bytes[(NIBBLE_LINES + q / 4) * LINE_BYTES] >> q % 4 * 2 & 3
                         : 0;
    const int low = bytes[q / 2 * LINE_BYTES] >> q % 2 * 4 & (codes == CODES_3 ? 7 : 15);
    return (uint8_t)(low | high << 4);
}

// Inlined, so that `size` is a constant.
static inline void put_items(char *panel, int row, const uint8_t *items, size_t count,
                             size_t size) {
    for (size_t i = 0; i < count; i++)
        memcpy(panel + (i * PANEL_ROWS + row) * size, items + i * size, size);
}

static void put_floats(FloatType type, char *panel, int row, int columns, const uint8_t *from) {
    if (type == FLOAT_F16)
        put_items(panel, row, from, columns, 2);
    else // a pair of BF16 moves as one F32 does
        put_items(panel, row, from, type == FLOAT_BF16 ? columns / 2 : columns, 4);
}

INLINE void put_blocks(const Layout *layout, Codes codes, char *panel, int row, int columns,
                       LooseRow from) {
    Walk walk = walk_of(layout);
    for (int column = 0; column < columns; column += DEPTH_STEP) {
        const bool is_whole = column + DEPTH_STEP <= columns;
        const int groups = walk_to(&walk, column);
        for (int half = 0; half < groups && (is_whole || half == 0); half++)
            put_group(&walk, panel, row, half, *from.groups++);

        uint8_t padded[DEPTH_STEP] = {0};
        put_codes(codes, (uint8_t *)panel + walk.codes_at, row,
                  is_whole ? from.codes + column : memcpy(padded, from.codes + column, HALF_BLOCK));
    }
}

#define PUT_CASE(codes)                                                                            \
    case codes:                                                                                    \
        put_blocks(layout, codes, panel, row, columns, from);                                      \
        break

void panel_put_row(const Layout *layout, void *panel, int row, int columns, LooseRow from) {
    switch (layout->codes) {
        PUT_CASE(CODES_FP8);
        PUT_CASE(CODES_IQ2_XXS);
        PUT_CASE(CODES_IQ2_XS);
        PUT_CASE(CODES_IQ2_S);
        PUT_CASE(CODES_IQ3_XXS);
        PUT_CASE(CODES_2);
        PUT_CASE(CODES_3);
        PUT_CASE(CODES_4);
        PUT_CASE(CODES_5);
        PUT_CASE(CODES_6);
        PUT_CASE(CODES_8);
    case CODES_NONE:
        put_floats(layout->type, panel, row, columns, from.codes);
    }
}

void panel_read_row(const Layout *layout, const void *panel, int row, int columns, float *out) {
    if (layout->codes == CODES_NONE) {
        for (int column = 0; column < columns; column++)
            out[column] = float_load(layout->type, panel, panel_index(layout->type, row, column));
        return;
    }
    Walk walk = walk_of(layout);
    Affine affine = {0};
    for (int column = 0, groups = 0; column < columns; column += HALF_BLOCK) {
        const int half = column / HALF_BLOCK % 2;
        groups = half == 0 ? walk_to(&walk, column) : groups;
        if (half < groups)
            affine = layout_affine(layout, get_group(&walk, panel, row, half));
        for (int i = 0; i < HALF_BLOCK; i++) {
            const uint8_t code = get_code(layout->codes, (const uint8_t *)panel + walk.codes_at,
                                          row, half * HALF_BLOCK + i);
            out[column + i] = affine_apply(affine, layout_level(layout, code));
        }
    }
}
