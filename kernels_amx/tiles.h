// AMX's eight tile registers, all configured as 16 rows of 64 bytes.
//
// GCC's intrinsics do not tell the compiler which memory they touch, so it may drop or move the
// stores that a tile load needs. These do.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    TILE_HEIGHT = 16,
    TILE_ROW_BYTES = 64,
};

#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm%c0" ::"i"(tile))

#define TILE_LOAD(tile, from, stride_bytes)                                                        \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"((size_t)(stride_bytes)),     \
                     "i"(tile)                                                                     \
                     : "memory")

#define TILE_STORE(tile, to, stride_bytes)                                                         \
    __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"((size_t)(stride_bytes)),      \
                     "i"(tile)                                                                     \
                     : "memory")

// sums[16][16] += input[16][32] * weights[16 pairs][16][2]
#define TILE_DOT_BF16(sums, input, weights)                                                        \
    __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums), "i"(input), "i"(weights))

// The configuration belongs to the thread, and oneDNN changes it.
void tiles_configure(void);
bool tiles_are_configured(void); // whether this thread has called tiles_configure
