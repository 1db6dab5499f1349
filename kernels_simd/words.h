// What the kernels with 16-bit input share. Each tier's bytes.h has the rest.
#pragma once

#include "kernels_simd/panel_reader.h"

typedef uint16_t UnsignedWords __attribute__((vector_size(sizeof(Words))));

// It may wrap, as sums of numbers that were not finite do.
INLINE Words words_add(Words a, Words b) {
    return (Words)((UnsignedWords)a + (UnsignedWords)b);
}

// Puts each quad of 16 columns in the order 0, 2, 1, 3.
static inline __m256i words_evens_first(__m256i columns) {
    const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15);
    return _mm256_shuffle_epi8(columns, _mm256_broadcastsi128_si256(order));
}

// Of 32-bit integers.
static inline int32_t sum_of_eight(__m256i x) {
    const __v4su half = (__v4su)_mm256_castsi256_si128(x) + (__v4su)_mm256_extracti128_si256(x, 1);
    return (int32_t)(half[0] + half[1] + half[2] + half[3]);
}
