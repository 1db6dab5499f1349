// The loops are assembly, so that no compiler can fold them or spill from them. Each feeds enough
// independent sums to hide its instruction's latency.
#include "bench/machine/peak.h"

#ifdef HAS_VECTOR_TIERS

#include <immintrin.h>

#include "kernels_amx/tiles.h"

enum {
    SUMS = 12
};

// Repeats some assembly for the registers 0 to 11, which it calls \sum.
#define EACH_SUM(code) ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n" code "\n.endr\n"

// Defines a loop whose `step` adds `products` products to one sum. Register 12 is spare, and
// 13 holds 16-bit ones.
// clang-format off
#define VECTOR_LOOP(name, features, splat, vector, step, products)                                 \
    __attribute__((target(features)))                                                              \
    static double name(int rounds, uint32_t factor, PeakSums *sums) {                              \
        int left = rounds;                                                                         \
        __asm__ volatile(EACH_SUM("vpxor %%xmm\\sum, %%xmm\\sum, %%xmm\\sum")                      \
                         "vpcmpeqw %%ymm13, %%ymm13, %%ymm13\nvpabsw %%ymm13, %%ymm13\n"           \
                         "1:\n" EACH_SUM(step) "dec %[left]\njnz 1b\n"                             \
                         EACH_SUM("vmovups %%" vector "\\sum, 64 * \\sum(%[sums])")                \
                         : [left] "+&r"(left)                                                      \
                         : [x] "x"(splat((int)factor)), [sums] "r"(sums)                           \
                         : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", \
                           "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13");            \
        return 2.0 * rounds * SUMS * (products);                                                   \
    }

#define LOOP_256(name, step, products)                                                             \
    VECTOR_LOOP(name, "avx2", _mm256_set1_epi32, "ymm", step, products)
#define LOOP_512(name, instruction, products)                                                      \
    VECTOR_LOOP(name, "avx512f,avx512bf16,avx512vnni", _mm512_set1_epi32, "zmm",                   \
                instruction " %[x], %[x], %%zmm\\sum", products)

LOOP_256(avx2_fp32, "vfmadd231ps %[x], %[x], %%ymm\\sum", 8)
LOOP_256(avx2_int8, "vpmaddubsw %[x], %[x], %%ymm12\n"
                    "vpmaddwd %%ymm13, %%ymm12, %%ymm12\n"
                    "vpaddd %%ymm12, %%ymm\\sum, %%ymm\\sum", 32)
LOOP_512(avx512_fp32, "vfmadd231ps", 16)
LOOP_512(avx512_bf16, "vdpbf16ps", 32)
LOOP_512(avx512_int8, "vpdpbusd", 64)
// clang-format on

enum {
    TILE_LANES = TILE_HEIGHT * TILE_HEIGHT
};

// Tiles 0 to 3 are sums, and the others factors.
static void begin_tiles(uint32_t factor) {
    uint32_t row[TILE_HEIGHT];
    for (int i = 0; i < TILE_HEIGHT; i++)
        row[i] = factor;
    tiles_shape(TILE_HEIGHT, TILE_ROW_BYTES);
    TILE_ZERO(0);
    TILE_ZERO(1);
    TILE_ZERO(2);
    TILE_ZERO(3);
    TILE_LOAD(4, row, 0);
    TILE_LOAD(5, row, 0);
    TILE_LOAD(6, row, 0);
    TILE_LOAD(7, row, 0);
}

static void store_tiles(PeakSums *sums) {
    TILE_STORE(0, sums->floats, TILE_ROW_BYTES);
    TILE_STORE(1, sums->floats + TILE_LANES, TILE_ROW_BYTES);
    TILE_STORE(2, sums->floats + 2 * TILE_LANES, TILE_ROW_BYTES);
    TILE_STORE(3, sums->floats + 3 * TILE_LANES, TILE_ROW_BYTES);
}

// Defines a loop over a block of 2 x 2 tiles, whose rows hold `depth` factors.
#define TILE_LOOP(name, dot, depth)                                                                \
    static double name(int rounds, uint32_t factor, PeakSums *sums) {                              \
        begin_tiles(factor);                                                                       \
        for (int round = 0; round < rounds; round++) {                                             \
            __asm__ volatile(dot " %tmm6, %tmm4, %tmm0");                                          \
            __asm__ volatile(dot " %tmm7, %tmm4, %tmm1");                                          \
            __asm__ volatile(dot " %tmm6, %tmm5, %tmm2");                                          \
            __asm__ volatile(dot " %tmm7, %tmm5, %tmm3");                                          \
        }                                                                                          \
        store_tiles(sums);                                                                         \
        return 2.0 * rounds * 4 * TILE_LANES * (depth);                                            \
    }

TILE_LOOP(amx_bf16, "tdpbf16ps", 32)
TILE_LOOP(amx_int8, "tdpbssd", 64)

PeakLoop *peak_loop(const Tier *tier, Arithmetic arithmetic) {
    static const struct {
        const char *tier;
        PeakLoop *loops[ARITHMETIC_COUNT];
    } own[] = {
        {"avx2", {avx2_fp32, NULL, avx2_int8}},
        {"avx512", {avx512_fp32, avx512_bf16, avx512_int8}},
        {"amx", {avx512_fp32, amx_bf16, amx_int8}},
    };
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (tier == tier_named(own[i].tier))
            return own[i].loops[arithmetic];
    return tier->base ? peak_loop(tier_named(tier->base), arithmetic) : NULL;
}

#else

PeakLoop *peak_loop(const Tier *tier, Arithmetic arithmetic) {
    (void)tier, (void)arithmetic;
    return NULL;
}

#endif
