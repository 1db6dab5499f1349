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
//     FP8      no lines, but [32 columns][16 rows]
#pragma once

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
    const uint8_t *levels; // [16], for 4-bit codes; NULL if a code is its own level
} Layout;

static inline Layout float_layout(FloatType type) {
    return (Layout){.codes = CODES_NONE, .type = type};
}

static inline bool layout_is_float(const Layout *layout, FloatType type) {
    return layout->codes == CODES_NONE && layout->type == type;
}

// Of one block's codes.
static inline size_t block_code_bytes(Codes codes) {
    const size_t bits = codes == CODES_4 ? 4 : codes == CODES_5 ? 5 : codes == CODES_6 ? 6 : 8;
    return bits * LINE_BYTES;
}

static inline size_t scale_size(ScaleType scale) {
    return scale <= SCALE_F32 ? float_size((FloatType)scale) : 1;
}

static inline FloatType outer_scale_type(ScaleType scale) {
    return scale == SCALE_INT8 ? FLOAT_F16 : FLOAT_F32;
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

// One row on its way into a panel.
typedef struct {
    uint8_t *codes;    // [columns], or floats of the layout's type
    GroupBits *groups; // one for each that starts in those columns
} LooseRow;

// The panel starts out zeroed, which is the padding.
void panel_put_row(const Layout *layout, void *panel, int row, int columns, LooseRow from);

void panel_read_row(const Layout *layout, const void *panel, int row, int columns, float *out);
