// The vector of kernels_simd/, as eight floats.
#pragma once

#include <immintrin.h>

#include "engine/kernel/kernel.h"

#define TIERED(name) name##_avx2

typedef __m256 Vector;

enum {
    LANES = 8,
    TILE_ROWS = 6, // of two vectors each: 12 sums, in 16 registers
};

static inline Vector vector_of(float value) {
    return _mm256_set1_ps(value);
}

static inline Vector vector_load(const float *from) {
    return _mm256_loadu_ps(from);
}

static inline Vector vector_load_bf16(const uint16_t *from) {
    const __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16));
}

static inline Vector vector_load_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

static inline Vector vector_load_int8(const int8_t *from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from)));
}

// The first (0) or second (1) BF16 of each of LANES pairs.
static inline Vector vector_load_pairs(const uint16_t *from, int which) {
    const __m256i pairs = _mm256_loadu_si256((const __m256i *)from);
    return _mm256_castsi256_ps(which ? _mm256_and_si256(pairs, _mm256_set1_epi32(~0xFFFF))
                                     : _mm256_slli_epi32(pairs, 16));
}

static inline void vector_store(float *to, Vector x) {
    _mm256_storeu_ps(to, x);
}

// For whole numbers from -128 to 127.
static inline void vector_store_int8(int8_t *to, Vector x) {
    const __m256i wide = _mm256_cvtps_epi32(x);
    const __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(words, words));
}

// Eight floats from `first` and, in a wider vector, eight more from `second`.
static inline Vector vector_load_eights(const float *first, const float *second) {
    (void)second;
    return vector_load(first);
}

// At most `eights` times eight floats.
static inline void vector_store_eights(float *to, Vector x, int eights) {
    (void)eights;
    vector_store(to, x);
}

// a * b + c
static inline Vector vector_fma(Vector a, Vector b, Vector c) {
    return _mm256_fmadd_ps(a, b, c);
}

// Both give `b` where either is NaN.
static inline Vector vector_max(Vector a, Vector b) {
    return _mm256_max_ps(a, b);
}

static inline Vector vector_min(Vector a, Vector b) {
    return _mm256_min_ps(a, b);
}

static inline bool vector_has_nan(Vector x) {
    return _mm256_movemask_ps(_mm256_cmp_ps(x, x, _CMP_UNORD_Q)) != 0;
}

static inline Vector vector_round(Vector x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

// 2^n, for whole n up to 127. At -127 it is 0.
static inline Vector vector_power_of_two(Vector n) {
    const __m256i biased = _mm256_add_epi32(_mm256_cvtps_epi32(n), _mm256_set1_epi32(127));
    return _mm256_castsi256_ps(_mm256_slli_epi32(biased, 23));
}

static inline float vector_reduce_sum(Vector x) {
    const __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    return (half[0] + half[2]) + (half[1] + half[3]);
}

static inline float vector_reduce_max(Vector x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return MAX(half[0], half[1]);
}
