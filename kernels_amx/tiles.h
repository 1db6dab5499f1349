// AMX's eight tile registers, each of up to 16 rows of 64 bytes.
//
// GCC's intrinsics do not tell the compiler which memory they touch, so it may drop or move the
// stores that a tile load needs. These do.
#pragma once

#include <stddef.h>

enum {
    TILE_HEIGHT = 16,
    TILE_ROW_BYTES = 64,
    BLOCK_SIZE = 2 * TILE_HEIGHT, // rows and columns of the four tiles of sums
};

// Every kernel gives the registers these roles. In a block, sums are named by their input and then
// their weights.
enum {
    SUMS_00,
    SUMS_01,
    SUMS_10,
    SUMS_11,
    INPUT_0,
    INPUT_1,
    WEIGHTS_0,
    WEIGHTS_1,
};

#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm%c0" ::"i"(tile))

#define TILE_LOAD_WITH(instruction, tile, from, stride_bytes)                                      \
    __asm__ volatile(instruction " (%0,%1,1), %%tmm%c2" ::"r"(from), "r"((size_t)(stride_bytes)),  \
                     "i"(tile)                                                                     \
                     : "memory")

#define TILE_LOAD(...) TILE_LOAD_WITH("tileloadd", __VA_ARGS__)

// For what will not be read again soon: it leaves L1 to the other operand.
#define TILE_STREAM(...) TILE_LOAD_WITH("tileloaddt1", __VA_ARGS__)

#define TILE_STORE(tile, to, stride_bytes)                                                         \
    __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"((size_t)(stride_bytes)),      \
                     "i"(tile)                                                                     \
                     : "memory")

// sums[16][16] += input[16][32] * weights[16 pairs][16][2]
#define TILE_DOT_BF16(sums, input, weights)                                                        \
    __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums), "i"(input), "i"(weights))

// sums[16][16] += signed input[16][64] * unsigned weights[16 quads][16][4]
#define TILE_DOT_INT8(sums, input, weights)                                                        \
    __asm__ volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums), "i"(input), "i"(weights))

// Gives sums and inputs `height` rows, and inputs `depth_bytes` in each. Every kernel that uses
// tiles calls it first. A change takes about 200 cycles and clears the tiles, so it keeps to one
// shape.
void tiles_shape(int height, int depth_bytes);

// Leaves the thread's tiles with no shape, as a new thread's are, whatever foreign code such as
// oneDNN has set. A kernel that omits tiles_shape then faults, instead of running on an earlier
// one's.
void tiles_release(void);
