// Decodes a panel's scales and offsets, whose types the caller has as constants.
#pragma once

#include "kernels_simd/panel_reader.h"

// 2n + 1, for the rows of vector `v`.
INLINE Vector load_odd_scales(const char *at, size_t v) {
    int64_t both;
    memcpy(&both, at, sizeof both);
    Quads shifts = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        shifts[i] = odd_scale_shift((int)v * LANES + i);
    const Quads numbers = (Quads)((Bytes){0} + both) >> shifts;
    return vector_from_quads((Bytes)(((numbers + numbers) & 30) | 1));
}

// Reads one number for each row, and returns what follows them.
INLINE const char *read_scales(const char *at, ScaleType type, const Vector *outer, Vector *out) {
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        const char *own = at + v * LANES * scale_size(type);
        if (type == SCALE_E4M3)
            out[v] = vector_load_fp8(own) * (outer[v] * (float)FP8_FACTOR);
        else if (type == SCALE_E8M0)
            out[v] = (Vector)bytes_shift(bytes_widen(own), 23) * outer[v];
        else if (type == SCALE_INT8)
            out[v] = vector_load_int8((const int8_t *)own) * outer[v];
        else if (type == SCALE_ODD)
            out[v] = load_odd_scales(at, v) * outer[v];
        else
            out[v] = vector_load_typed((FloatType)type, own, 0);
    }
    return at + panel_scale_bytes(type);
}

// Reads the start of a span into the cursor.
INLINE const char *read_outer(ScaleCursor *cursor, const char *at, ScaleType type,
                              OffsetKind offset) {
    at = read_scales(at, (ScaleType)outer_scale_type(type), NULL, cursor->outer.scale);
    for (size_t v = 0; type == SCALE_ODD && v < PANEL_VECTORS; v++)
        cursor->outer.scale[v] *= 1 / (float)cursor->layout->divisor;
    if (offset == OFFSET_ADDED)
        at = read_scales(at, (ScaleType)outer_scale_type(type), NULL, cursor->outer.offset);
    return at;
}

INLINE const char *read_group(const ScaleCursor *cursor, const char *at, ScaleType type,
                              OffsetKind offset, Affines *out) {
    Affines group = {0};
    at = read_scales(at, type, cursor->outer.scale, group.scale);
    if (offset == OFFSET_ADDED)
        at = read_scales(at, type, cursor->outer.offset, group.offset);
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        const Vector zero = offset == OFFSET_ZERO_POINT
                                ? vector_from_quads(bytes_widen(at + v * LANES))
                                : vector_of(0);
        out->scale[v] = group.scale[v];
        out->offset[v] = vector_fma(group.scale[v], cursor->shift - zero, group.offset[v]);
    }
    return offset == OFFSET_ZERO_POINT ? at + PANEL_ROWS : at;
}
