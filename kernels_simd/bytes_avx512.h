// The integer side of kernels_simd/, on VNNI. kernels_simd/bytes_avx2.h describes the functions.
#pragma once

#include "kernels_simd/vector_avx512.h"

typedef __m512i Bytes;

enum {
    DOT_ROWS = 4,
    HAS_BF16_MATMUL = true,
};

static inline Bytes bytes_load(const void *from) {
    return _mm512_loadu_si512(from);
}

static inline void bytes_store(void *to, Bytes x) {
    _mm512_storeu_si512(to, x);
}

static inline Bytes bytes_of(int byte) {
    return _mm512_set1_epi8((char)byte);
}

static inline Bytes bytes_of_quad(int32_t quad) {
    return _mm512_set1_epi32(quad);
}

static inline Bytes bytes_shift(Bytes x, int bits) {
    return bits > 0 ? _mm512_slli_epi32(x, bits) : bits < 0 ? _mm512_srli_epi32(x, -bits) : x;
}

static inline Bytes bytes_table(const uint8_t sixteen[16]) {
    return _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)sixteen));
}

static inline Bytes bytes_look_up(Bytes table, Bytes indices) {
    return _mm512_shuffle_epi8(table, indices);
}

static inline Bytes bytes_widen(const void *from) {
    return _mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

static inline Vector vector_from_quads(Bytes x) {
    return _mm512_cvtepi32_ps(x);
}

static inline Vector vector_load_fp8(const void *from) {
    const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128(from)), 7);
    return _mm512_cvtph_ps(shifted & _mm256_set1_epi16(~0x4000));
}

// VNNI sums in 32 bits, so all levels are alike.
static inline int dot_run(int top) {
    (void)top;
    return BLOCK_QUADS;
}

static inline int dot_bias(int run) {
    (void)run;
    return 0;
}

typedef struct {
    Bytes sum;
} Dot;

static inline void dot_add(Dot *dot, Bytes levels, Bytes input, int run, int index, int count) {
    (void)run, (void)index, (void)count;
    dot->sum = _mm512_dpbusd_epi32(dot->sum, levels, input);
}

typedef int16_t Words __attribute__((vector_size(sizeof(Vector))));

enum {
    WORD_ROWS = 6,
    WORD_QUADS = 2, // with more, GCC copies the sums between registers
    HAS_FUSED_DOT = true,
};

// As assembly, or GCC would regroup the sums.
static inline void words_dot_add(Bytes *sum, Words a, Words b) {
    __asm__ volatile("vpdpwssd %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
}

// A permutation picks among 64 entries, and each higher bit of an index between two results. That
// is several times as fast as gathers are.
static inline __attribute__((always_inline)) Words words_look_up(const uint16_t *table, int size,
                                                                 Words indices) {
    Bytes found[1024 / 64];
#pragma GCC unroll 16
    for (int i = 0; i < size / 64; i++)
        found[i] = _mm512_permutex2var_epi16(bytes_load(table + 64 * i), (Bytes)indices,
                                             bytes_load(table + 64 * i + 32));
#pragma GCC unroll 4
    for (int bit = 64; bit < size; bit *= 2) {
        const __mmask32 is_set =
            _mm512_test_epi16_mask((Bytes)indices, _mm512_set1_epi16((short)bit));
#pragma GCC unroll 8
        for (int i = 0; i < size / (2 * bit); i++)
            found[i] = _mm512_mask_blend_epi16(is_set, found[2 * i], found[2 * i + 1]);
    }
    return (Words)found[0];
}

static inline Words words_scale(Words x, Words factor) {
    return (Words)_mm512_mulhrs_epi16((Bytes)x, (Bytes)factor);
}

static inline Words words_pair_up(Vector first, Vector second) {
    return (Words)_mm512_mask_blend_epi16(0xAAAAAAAA, _mm512_cvtps_epi32(first),
                                          bytes_shift(_mm512_cvtps_epi32(second), 16));
}

static inline __m256i words_of_columns(const float *x, float factor) {
    return _mm512_cvtepi32_epi16(_mm512_cvtps_epi32(vector_load(x) * factor));
}

static inline Vector vector_larger(Vector a, Vector b) {
    return (Vector)_mm512_max_epi32((Bytes)a, (Bytes)b);
}
