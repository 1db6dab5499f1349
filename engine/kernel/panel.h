// How float weights lie in memory. A matrix [rows][columns] is cut into panels of 16 rows, and each
// panel is stored in the order that kernels read it:
//
//     BF16      [depth / 2][16][2]   one AMX tile row, or one AVX-512 dot product, per 64 bytes
//     F16, F32  [depth][16]
//
// `depth` is `columns` padded with zeros to a whole AMX tile. Every tier reads the same layout.
#pragma once

#include "engine/base/sizes.h"
#include "engine/kernel/floats.h"

enum {
    PANEL_ROWS = 16,
    HALF_PANEL = PANEL_ROWS / 2,
    DEPTH_STEP = 32,
};

static inline int panel_depth(int columns) {
    return ROUND_UP(columns, DEPTH_STEP);
}

static inline size_t panel_bytes(FloatType type, int columns) {
    return (size_t)panel_depth(columns) * PANEL_ROWS * float_size(type);
}

static inline size_t panel_index(FloatType type, size_t row, size_t column) {
    if (type == FLOAT_BF16)
        return (column / 2 * PANEL_ROWS + row) * 2 + column % 2;
    return column * PANEL_ROWS + row;
}
