// The integer side of kernels_simd/: a Vector's worth of bytes, as LANES quads.
#pragma once

#include "kernels_simd/vector_avx2.h"

typedef __m256i Bytes;

enum {
    DOT_ROWS = 6, // the most in a tile of codes
    HAS_BF16_MATMUL = false,
};

static inline Bytes bytes_load(const void *from) {
    return _mm256_loadu_si256(from);
}

static inline void bytes_store(void *to, Bytes x) {
    _mm256_storeu_si256(to, x);
}

static inline Bytes bytes_of(int byte) {
    return _mm256_set1_epi8((char)byte);
}

static inline Bytes bytes_of_quad(int32_t quad) {
    return _mm256_set1_epi32(quad);
}

// Shifts each quad, to the right if `bits` is negative.
static inline Bytes bytes_shift(Bytes x, int bits) {
    return bits > 0 ? _mm256_slli_epi32(x, bits) : bits < 0 ? _mm256_srli_epi32(x, -bits) : x;
}

static inline Bytes bytes_table(const uint8_t sixteen[16]) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)sixteen));
}

static inline Bytes bytes_look_up(Bytes table, Bytes indices) {
    return _mm256_shuffle_epi8(table, indices);
}

// LANES bytes, each in a quad of its own.
static inline Bytes bytes_widen(const void *from) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

static inline Vector vector_from_quads(Bytes x) {
    return _mm256_cvtepi32_ps(x);
}

// E4M3 divided by 256, which is what its bits mean in an F16. Denormals come out right.
static inline Vector vector_load_fp8(const void *from) {
    const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadl_epi64(from)), 7);
    return _mm256_cvtph_ps(shifted & _mm_set1_epi16(~0x4000));
}

// How many quads of levels up to `top` can be summed in 16 bits. At 0 even one could saturate, so
// the dot product takes level - 128, and moves its sign to the input.
static inline int dot_run(int top) {
    return top < 16 ? 8 : top < 32 ? 4 : top < 64 ? 2 : 0;
}

// What the dot product subtracts from each level.
static inline int dot_bias(int run) {
    return run == 0 ? 128 : 0;
}

// The rows in a tile. A shorter run takes a register for each kind of sum.
static inline int dot_rows(int run) {
    return run == BLOCK_QUADS ? DOT_ROWS : run == 0 ? 4 : 3;
}

// GCC would regroup such sums, copy them between registers, and spill their terms.
static inline void add_words(Bytes *sum, Bytes terms) {
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(*sum) : "x"(terms));
}

static inline void add_quads(Bytes *sum, Bytes terms) {
    __asm__ volatile("vpaddd %1, %0, %0" : "+x"(*sum) : "x"(terms));
}

typedef struct {
    Bytes narrow, sum;
} Dot;

// Adds quad `index` of `count`: unsigned levels times signed input.
static inline void dot_add(Dot *dot, Bytes levels, Bytes input, int run, int index, int count) {
    const Bytes centred = levels ^ bytes_of(128);
    const Bytes pairs =
        run == 0 ? _mm256_maddubs_epi16(_mm256_abs_epi8(centred), _mm256_sign_epi8(input, centred))
                 : _mm256_maddubs_epi16(levels, input);
    run = MAX(run, 1);
    if (index % run == 0)
        dot->narrow = pairs;
    else
        add_words(&dot->narrow, pairs);
    if ((index + 1) % run != 0 && index + 1 != count)
        return;
    const Bytes wide = _mm256_madd_epi16(dot->narrow, _mm256_set1_epi16(1));
    if (index < run)
        dot->sum = wide;
    else
        add_quads(&dot->sum, wide);
}

// A Vector's worth of 16-bit integers, of which each quad holds a pair.
typedef int16_t Words __attribute__((vector_size(sizeof(Vector))));

enum {
    WORD_ROWS = 4,         // in a tile of matmul_int16.c
    WORD_QUADS = 8,        // in a turn of its loop
    HAS_FUSED_DOT = false, // words_dot_add is one instruction
};

// Adds each pair's two products to its quad of `sum`.
static inline void words_dot_add(Bytes *sum, Words a, Words b) {
    add_quads(sum, _mm256_madd_epi16((Bytes)a, (Bytes)b));
}

// `table` has `size` entries, a power of two from 256 to 1024, and a spare one after them.
static inline Words words_look_up(const uint16_t *table, int size, Words indices) {
    (void)size;
    const int *base = (const void *)table;
    const Bytes first = _mm256_i32gather_epi32(base, (Bytes)indices & bytes_of_quad(0xFFFF), 2);
    const Bytes second = _mm256_i32gather_epi32(base, bytes_shift((Bytes)indices, -16), 2);
    return (Words)_mm256_blend_epi16(first, bytes_shift(second, 16), 0xAA);
}

// x * factor / 2^15, rounded.
static inline Words words_scale(Words x, Words factor) {
    return (Words)_mm256_mulhrs_epi16((Bytes)x, (Bytes)factor);
}

// Rounds each to the nearest integer, which must fit.
static inline Words words_pair_up(Vector first, Vector second) {
    return (Words)_mm256_blend_epi16(_mm256_cvtps_epi32(first),
                                     bytes_shift(_mm256_cvtps_epi32(second), 16), 0xAA);
}

// Rounds 16 columns, times `factor`, likewise.
static inline __m256i words_of_columns(const float *x, float factor) {
    const Bytes words = _mm256_packs_epi32(_mm256_cvtps_epi32(vector_load(x) * factor),
                                           _mm256_cvtps_epi32(vector_load(x + LANES) * factor));
    return _mm256_permute4x64_epi64(words, 0xD8);
}

// Of magnitudes, which are in the order of their bits. NaN comes last.
static inline Vector vector_larger(Vector a, Vector b) {
    return (Vector)_mm256_max_epi32((Bytes)a, (Bytes)b);
}
