// The vector of kernels_simd/, as sixteen floats. kernels_simd/vector_avx2.h describes the
// functions.
#pragma once

#include <immintrin.h>

#include "engine/kernel/kernel.h"

#define TIERED(name) name##_avx512

typedef __m512 Vector;

enum {
    LANES = 16,
    TILE_ROWS = 8, // of two vectors each; more rows run out of address registers
};

static inline Vector vector_of(float value) {
    return _mm512_set1_ps(value);
}

static inline Vector vector_load(const float *from) {
    return _mm512_loadu_ps(from);
}

static inline Vector vector_load_bf16(const uint16_t *from) {
    const __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
    return _mm512_castsi512_ps(_mm512_slli_epi32(wide, 16));
}

static inline Vector vector_load_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}

static inline Vector vector_load_int8(const int8_t *from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from)));
}

static inline Vector vector_load_pairs(const uint16_t *from, int which) {
    const __m512i pairs = _mm512_loadu_si512(from);
    return _mm512_castsi512_ps(which ? _mm512_and_si512(pairs, _mm512_set1_epi32(~0xFFFF))
                                     : _mm512_slli_epi32(pairs, 16));
}

static inline void vector_store(float *to, Vector x) {
    _mm512_storeu_ps(to, x);
}

static inline void vector_store_int8(int8_t *to, Vector x) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(x)));
}

static inline Vector vector_load_eights(const float *first, const float *second) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu_ps(first)),
                              _mm256_loadu_ps(second), 1);
}

static inline void vector_store_eights(float *to, Vector x, int eights) {
    if (eights == 1)
        _mm256_storeu_ps(to, _mm512_castps512_ps256(x));
    else
        vector_store(to, x);
}

static inline Vector vector_fma(Vector a, Vector b, Vector c) {
    return _mm512_fmadd_ps(a, b, c);
}

static inline Vector vector_max(Vector a, Vector b) {
    return _mm512_max_ps(a, b);
}

static inline Vector vector_min(Vector a, Vector b) {
    return _mm512_min_ps(a, b);
}

static inline bool vector_has_nan(Vector x) {
    return _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q) != 0;
}

static inline Vector vector_round(Vector x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

static inline Vector vector_power_of_two(Vector n) {
    const __m512i biased = _mm512_add_epi32(_mm512_cvtps_epi32(n), _mm512_set1_epi32(127));
    return _mm512_castsi512_ps(_mm512_slli_epi32(biased, 23));
}

static inline float vector_reduce_sum(Vector x) {
    return _mm512_reduce_add_ps(x);
}

static inline float vector_reduce_max(Vector x) {
    return _mm512_reduce_max_ps(x);
}
