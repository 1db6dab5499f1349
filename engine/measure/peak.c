// The loops are assembly, so that no compiler can fold them or spill from them. Each feeds enough
// independent sums to hide its instruction's latency. The factors are not zero, since a core that
// multiplies zeros draws less power, and may run faster.
#include "engine/measure/peak.h"

#ifdef __x86_64__

#include <immintrin.h>

#include "kernels_amx/tiles.h"

enum {
    ROUNDS = 4096,
    SUMS = 12,
    FACTOR_BITS = 0x3B9D3C47, // small, normal numbers as FP32 and as BF16
};

#define EACH_SUM(step)                                                                             \
    step("0") step("1") step("2") step("3") step("4") step("5") step("6") step("7") step("8")      \
        step("9") step("10") step("11")

#define CLEAR(sum) "vpxor %%xmm" sum ", %%xmm" sum ", %%xmm" sum "\n"

// Defines a loop whose `step` adds `products` products of %1 and %1 to one sum. xmm12 is spare.
#define VECTOR_LOOP(name, features, factor, step, products)                                        \
    __attribute__((target(features))) static double name(void) {                                   \
        int rounds = ROUNDS;                                                                       \
        __asm__ volatile(EACH_SUM(CLEAR) "1:\n" EACH_SUM(step) "dec %0\njnz 1b"                    \
                         : "+r"(rounds)                                                            \
                         : "x"(factor(FACTOR_BITS))                                                \
                         : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",   \
                           "xmm8", "xmm9", "xmm10", "xmm11", "xmm12");                             \
        return 2.0 * ROUNDS * SUMS * (products);                                                   \
    }

#define FP32_256(sum) "vfmadd231ps %1, %1, %%ymm" sum "\n"
#define INT8_256(sum)                                                                              \
    "vpmaddubsw %1, %1, %%ymm12\nvpmaddwd %1, %%ymm12, %%ymm12\n"                                  \
    "vpaddd %%ymm12, %%ymm" sum ", %%ymm" sum "\n"
#define FP32_512(sum) "vfmadd231ps %1, %1, %%zmm" sum "\n"
#define BF16_512(sum) "vdpbf16ps %1, %1, %%zmm" sum "\n"
#define INT8_512(sum) "vpdpbusd %1, %1, %%zmm" sum "\n"

VECTOR_LOOP(avx2_fp32, "avx2", _mm256_set1_epi32, FP32_256, 8)
VECTOR_LOOP(avx2_int8, "avx2", _mm256_set1_epi32, INT8_256, 32)
VECTOR_LOOP(avx512_fp32, "avx512f", _mm512_set1_epi32, FP32_512, 16)
VECTOR_LOOP(avx512_bf16, "avx512f,avx512bf16", _mm512_set1_epi32, BF16_512, 32)
VECTOR_LOOP(avx512_int8, "avx512f,avx512vnni", _mm512_set1_epi32, INT8_512, 64)

// Tiles 0 to 3 are sums, and the others factors.
static void load_tiles(void) {
    uint32_t row[TILE_ROW_BYTES / sizeof(uint32_t)];
    for (size_t i = 0; i < sizeof row / sizeof *row; i++)
        row[i] = FACTOR_BITS;
    __asm__ volatile("tilezero %tmm0\ntilezero %tmm1\ntilezero %tmm2\ntilezero %tmm3");
    TILE_LOAD(4, row, 0);
    TILE_LOAD(5, row, 0);
    TILE_LOAD(6, row, 0);
    TILE_LOAD(7, row, 0);
}

// Defines a loop over a block of 2 x 2 tiles, whose rows hold `depth` factors.
#define TILE_LOOP(name, dot, depth)                                                                \
    static double name(void) {                                                                     \
        load_tiles();                                                                              \
        for (int round = 0; round < ROUNDS; round++)                                               \
            __asm__ volatile(dot " %tmm6, %tmm4, %tmm0\n" dot " %tmm7, %tmm4, %tmm1\n" dot         \
                                 " %tmm6, %tmm5, %tmm2\n" dot " %tmm7, %tmm5, %tmm3");             \
        return 2.0 * ROUNDS * 4 * TILE_HEIGHT * TILE_HEIGHT * (depth);                             \
    }

TILE_LOOP(amx_bf16, "tdpbf16ps", 32)
TILE_LOOP(amx_int8, "tdpbssd", 64)

PeakLoop *peak_loop(Tier tier, Arithmetic arithmetic) {
    static PeakLoop *const loops[TIER_COUNT][ARITHMETIC_COUNT] = {
        [TIER_AVX2] = {avx2_fp32, NULL, avx2_int8},
        [TIER_AVX512] = {avx512_fp32, avx512_bf16, avx512_int8},
        [TIER_AMX] = {avx512_fp32, amx_bf16, amx_int8},
    };
    return loops[tier][arithmetic];
}

#else

PeakLoop *peak_loop(Tier tier, Arithmetic arithmetic) {
    (void)tier, (void)arithmetic;
    return NULL;
}

#endif
