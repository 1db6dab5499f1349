// Steps around an instruction that Bochs 3.0 gets wrong. meson.build puts this in front of the
// kernel that uses it, whose own source stays as CPUs run it.
#pragma once

#include "kernels_amx/tiles.h"
#include "kernels_simd/simd.h"

typedef union {
    uint8_t bytes[TILE_HEIGHT * TILE_ROW_BYTES];
    int32_t sums[TILE_HEIGHT * TILE_ROW_BYTES / sizeof(int32_t)];
} TileCopy;

// Bochs reads the signed bytes of TDPBSUD as unsigned. A signed byte is its low seven bits less 128
// times its sign bit, and those two read the same either way.
INLINE void dot_int8_in_two_parts(int sums, int input, int weights) {
    TileCopy whole, part, total, signs;
    TILE_STORE(input, &whole, TILE_ROW_BYTES);

    for (size_t i = 0; i < COUNT_OF(part.bytes); i++)
        part.bytes[i] = whole.bytes[i] & 0x7F;
    TILE_LOAD(input, &part, TILE_ROW_BYTES);
    TILE_DOT_INT8(sums, input, weights);
    TILE_STORE(sums, &total, TILE_ROW_BYTES);

    for (size_t i = 0; i < COUNT_OF(part.bytes); i++)
        part.bytes[i] = whole.bytes[i] & 0x80 ? 1 : 0;
    TILE_LOAD(input, &part, TILE_ROW_BYTES);
    TILE_ZERO(sums);
    TILE_DOT_INT8(sums, input, weights);
    TILE_STORE(sums, &signs, TILE_ROW_BYTES);

    for (size_t i = 0; i < COUNT_OF(total.sums); i++)
        total.sums[i] = (int32_t)((uint32_t)total.sums[i] - 128 * (uint32_t)signs.sums[i]);
    TILE_LOAD(sums, &total, TILE_ROW_BYTES);
    TILE_LOAD(input, &whole, TILE_ROW_BYTES);
}

#undef TILE_DOT_INT8
#define TILE_DOT_INT8 dot_int8_in_two_parts
