// The packed layouts, onto which every checkpoint format maps exactly. A matrix is floats, as
// panel.h lays them out, or codes:
//
//     weight = scale * (level(code) - zero) + offset
//
// A group of columns in one row shares a scale. A panel of codes is one stream, in the order that
// kernels read it. Each block of 32 columns has:
//
//     if a span starts    outer scales [16], then outer offsets [16] if offsets are added
//     if a group starts   scales [16], then any offsets or zero points [16]; twice for groups of 16
//     the codes           in lines of 64 bytes
//
// A line is [16 rows][4 columns], which is what a 4-byte dot product takes. Call those a quad.
//
//     8 bits   a line for each quad
//     4 bits   line i has quad 2i in its low nibbles, and quad 2i + 1 in its high ones
//     5 bits   the same, and a line whose bit q is the top bit of quad q
//     6 bits   the same, and a line for each four quads, with their top two bits
//     3 bits   lines 0 to 2 as for 4 bits; the top bits of line i's nibbles are bit i of line 3's
//     2 bits   line i has quads 4i to 4i + 3, from the lowest bits up
//     FP8      no lines, but [32 columns][16 rows]
//
// The IQ codes stand for 4-bit ones: three bits from an entry of a codebook, and a sign above them.
//
//     signs     a line, in which bit i is for quad 2i and bit 4 + i for quad 2i + 1
//     indices   a line for each four that a row has, with their low bytes in the order 0, 2, 1, 3
//     top bits  if a codebook has over 256 entries: a byte for each row, with two for each index,
//               in that order too
#pragma once

#include "engine/kernel/codebook.h"
#include "engine/kernel/panel.h"

enum {
    QUAD = 4,
    BLOCK_QUADS = DEPTH_STEP / QUAD,
    LINE_BYTES = PANEL_ROWS * QUAD,
    NIBBLE_LINES = BLOCK_QUADS / 2,
    HALF_BLOCK = DEPTH_STEP / 2, // the smallest group
    WHOLE_ROW = 1 << 30,         // as a group or a span
};

typedef enum {
    CODES_NONE,
    CODES_FP8, // E4M3, with no zero or offset
    CODES_IQ2_XXS,
    CODES_IQ2_XS,
    CODES_IQ2_S,
    CODES_IQ3_XXS,
    CODES_2,
    CODES_3,
    CODES_4,
    CODES_5,
    CODES_6,
    CODES_8,
} Codes;

typedef enum {
    SCALE_BF16 = FLOAT_BF16,
    SCALE_F16 = FLOAT_F16,
    SCALE_F32 = FLOAT_F32,
    SCALE_E4M3, // times an outer F32
    SCALE_E8M0, // likewise
    SCALE_INT8, // times an outer F16
    SCALE_ODD,  // 4 bits n, for (2n + 1) / divisor, times an outer F16. See odd_scale_shift
} ScaleType;

typedef enum {
    OFFSET_NONE,
    OFFSET_ZERO_POINT, // a byte for each group, in place of the layout's zero
    OFFSET_ADDED,      // of the scales' type
} OffsetKind;

typedef struct {
    Codes codes;
    FloatType type; // of the floats, or of those that the codes are made from while loading
    ScaleType scale;
    OffsetKind offset;
    int group; // columns: 16, or a multiple of 32
    int span;  // columns that share an outer scale: a multiple of 32 and of the group, or 0
    int zero;
    int top;               // no level is above this
    int divisor;           // of SCALE_ODD: a power of two
    const uint8_t *levels; // [16], for codes of up to 4 bits; NULL if a code is its own level
} Layout;

static inline Layout float_layout(FloatType type) {
    return (Layout){.codes = CODES_NONE, .type = type};
}

static inline bool layout_is_float(const Layout *layout, FloatType type) {
    return layout->codes == CODES_NONE && layout->type == type;
}

static inline bool codes_are_indices(Codes codes) {
    return codes >= CODES_IQ2_XXS && codes <= CODES_IQ3_XXS;
}

typedef struct {
    const uint16_t *entries;
    int size;
    int bits; // for each column of an entry. A row has twice as many indices in a block
} Codebook;

static inline Codebook codebook_of(Codes codes) {
    return codes == CODES_IQ2_XXS  ? (Codebook){iq2_xxs_codebook, 256, 2}
           : codes == CODES_IQ2_XS ? (Codebook){iq2_xs_codebook, 512, 2}
           : codes == CODES_IQ2_S  ? (Codebook){iq2_s_codebook, 1024, 2}
                                   : (Codebook){iq3_xxs_codebook, 256, 4};
}

// Of one block's codes.
static inline size_t block_code_bytes(Codes codes) {
    static const uint16_t bytes[] = {
        [CODES_FP8] = 8 * LINE_BYTES,
        [CODES_IQ2_XXS] = 2 * LINE_BYTES,
        [CODES_IQ2_XS] = 2 * LINE_BYTES + PANEL_ROWS,
        [CODES_IQ2_S] = 2 * LINE_BYTES + PANEL_ROWS,
        [CODES_IQ3_XXS] = 3 * LINE_BYTES,
        [CODES_2] = 2 * LINE_BYTES,
        [CODES_3] = 3 * LINE_BYTES,
        [CODES_4] = 4 * LINE_BYTES,
        [CODES_5] = 5 * LINE_BYTES,
        [CODES_6] = 6 * LINE_BYTES,
        [CODES_8] = 8 * LINE_BYTES,
    };
    return bytes[codes];
}

// In whole bytes.
static inline size_t scale_size(ScaleType scale) {
    return scale <= SCALE_F32 ? float_size((FloatType)scale) : 1;
}

// Of one scale for each row of a panel.
static inline size_t panel_scale_bytes(ScaleType scale) {
    return scale == SCALE_ODD ? PANEL_ROWS / 2 : PANEL_ROWS * scale_size(scale);
}

// Those of SCALE_ODD are two words of 32 bits, for the even rows and for the odd ones.
static inline int odd_scale_shift(int row) {
    return row / 2 * 4;
}

static inline FloatType outer_scale_type(ScaleType scale) {
    return scale == SCALE_INT8 || scale == SCALE_ODD ? FLOAT_F16 : FLOAT_F32;
}

size_t layout_panel_bytes(const Layout *layout, int columns);

// Whether a panel's stream, from any multiple of so many columns on, is a panel too.
static inline bool layout_cuts_at(const Layout *layout, int columns) {
    return columns % MAX(layout->group, 1) == 0 && columns % MAX(layout->span, 1) == 0;
}

// The numbers of one group of one row, as the bits of their stored types.
typedef struct {
    uint32_t scale, offset, outer_scale, outer_offset;
} GroupBits;

// weight = scale * level + offset
typedef struct {
    float scale, offset;
} Affine;

Affine layout_affine(const Layout *layout, GroupBits bits);

// Rounded once, as an FMA does.
static inline float affine_apply(Affine affine, float level) {
    return (float)((double)affine.scale * level + affine.offset);
}

static inline float layout_level(const Layout *layout, uint8_t code) {
    if (layout->codes == CODES_FP8)
        return float_from_e4m3(code);
    return layout->levels ? layout->levels[code] : code;
}

// The IQ codes of eight columns. It takes a byte for each, as other codes do in a LooseRow.
typedef struct {
    uint16_t indices[2]; // the second only if an entry has four columns
    uint32_t signs;      // bit i is for column i
} Octet;

// The 4-bit codes that an octet stands for, as two quads.
static inline uint64_t octet_codes(Codebook book, Octet octet) {
    const uint32_t first = book.entries[octet.indices[0]];
    const uint32_t second = book.bits == 2 ? first >> 4 : book.entries[octet.indices[1]];
    return (entry_quad(first, book.bits) | spread_four_bits(octet.signs) << 3) |
           (uint64_t)(entry_quad(second, book.bits) | spread_four_bits(octet.signs >> 4) << 3)
               << 32;
}

// One row on its way into a panel.
typedef struct {
    uint8_t *codes;    // [columns], or Octets, or floats of the layout's type
    GroupBits *groups; // one for each that starts in those columns
} LooseRow;

// The panel starts out zeroed, which is the padding.
void panel_put_row(const Layout *layout, void *panel, int row, int columns, LooseRow from);

void panel_read_row(const Layout *layout, const void *panel, int row, int columns, float *out);
