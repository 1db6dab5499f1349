// The kernels in this folder are written once, against a Vector that C's arithmetic operators work
// on, and are compiled into both the AVX2 and the AVX-512 library.
#pragma once

#ifdef __AVX512F__
#include "kernels_simd/vector_avx512.h"
#else
#include "kernels_simd/vector_avx2.h"
#endif
#include "kernels_simd/prefetch.h"

enum {
    PANEL_VECTORS = PANEL_ROWS / LANES
};

typedef uint32_t Quads __attribute__((vector_size(sizeof(Vector))));

// For functions whose loop bounds and types must be constants, so that arrays become registers.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

// For the functions that fill a tier's table, which a rehearsal reads on a CPU that lacks the tier.
#define ANY_CPU __attribute__((target("no-avx")))

// Runs `body` with `constant` as a compile-time copy of `rows`, which is from 1 to TILE_ROWS.
#define WITH_CONSTANT_ROWS(constant, rows, body)                                                   \
    switch (rows) {                                                                                \
        ROWS_CASE(constant, 1, body)                                                               \
        ROWS_CASE(constant, 2, body)                                                               \
        ROWS_CASE(constant, 3, body)                                                               \
        ROWS_CASE(constant, 4, body)                                                               \
        ROWS_CASE(constant, 5, body)                                                               \
        ROWS_CASE(constant, 6, body)                                                               \
        ROWS_CASE(constant, 7, body)                                                               \
        ROWS_CASE(constant, 8, body)                                                               \
    default:                                                                                       \
        __builtin_trap();                                                                          \
    }
#define ROWS_CASE(constant, value, body)                                                           \
    case value:                                                                                    \
        if ((value) <= TILE_ROWS) {                                                                \
            const int(constant) = value;                                                           \
            body;                                                                                  \
        }                                                                                          \
        break;

// How many of the `left` rows the next tile takes. A short last tile would wait on the latency of
// its few sums, so the last two share evenly.
static inline int next_rows(int left, int most) {
    return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

static inline int next_tile_rows(int left) {
    return next_rows(left, TILE_ROWS);
}

INLINE Vector vector_load_typed(FloatType type, const void *array, size_t index) {
    if (type == FLOAT_F32)
        return vector_load((const float *)array + index);
    const uint16_t *from = (const uint16_t *)array + index;
    return type == FLOAT_BF16 ? vector_load_bf16(from) : vector_load_f16(from);
}

// Of a panel of floats: vector `v` of column `k + odd`, for even `k` if the type has 16 bits.
INLINE Vector panel_load(FloatType type, const void *panel, size_t k, int odd, size_t v) {
    if (type == FLOAT_BF16)
        return vector_load_pairs((const uint16_t *)panel + k * PANEL_ROWS + v * 2 * LANES, odd);
    return vector_load_typed(type, panel, (k + odd) * PANEL_ROWS + v * LANES);
}

// Makes the compiler finish `x` here. AVX2 has no register to spare, and GCC would otherwise put
// off one column's sums until the next one's, and spill to hold their operands.
INLINE Vector in_order(Vector x) {
    __asm__ volatile("" : "+v"(x));
    return x;
}

// Within 2 ulp from -87 to 88. It gives 0 below -88 and exp(88) above 88, and keeps a NaN.
static inline Vector vector_exp(Vector x) {
    x = vector_min(vector_of(88), vector_max(vector_of(-88), x));
    const Vector n = vector_round(x * 1.442695041F);
    Vector r = vector_fma(n, vector_of(-0.693359375F), x); // ln 2 in two parts, the first exact
    r = vector_fma(n, vector_of(2.12194440e-4F), r);

    static const float taylor[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
    Vector sum = vector_of(1.F / 5040);
    UNROLL
    for (size_t i = 0; i < COUNT_OF(taylor); i++)
        sum = vector_fma(sum, r, vector_of(taylor[i]));
    return sum * vector_power_of_two(n);
}

static inline Vector vector_sigmoid(Vector x) {
    return 1.F / (1.F + vector_exp(-x));
}

static inline Vector vector_silu(Vector x) {
    return x / (1.F + vector_exp(-x));
}

static inline float dot(const float *a, const float *b, int count) {
    Vector sum = vector_of(0);
    for (int i = 0; i < count; i += LANES)
        sum = vector_fma(vector_load(a + i), vector_load(b + i), sum);
    return vector_reduce_sum(sum);
}

// out = scale * x
static inline void copy_scaled(float *out, const float *x, float scale, int count) {
    for (int i = 0; i < count; i += LANES)
        vector_store(out + i, vector_load(x + i) * scale);
}

// c = a * b, or c += a * b, for the small products inside attention and the delta rule.
typedef struct {
    float *c;       // [rows][columns]
    const float *a; // [rows][depth]
    const void *b;  // [depth][columns]
    size_t c_stride, a_stride, b_stride;
    size_t b_size; // of an element: 4 for F32, 2 for BF16, 1 for int8
    int rows, columns, depth;
    bool accumulate;
    const void *next; // memory to prefetch meanwhile, or NULL
    size_t next_bytes;
} SmallProduct;

void TIERED(small_product)(const SmallProduct *product);

void TIERED(matmul_f32_f32)(const MatmulArgs *args);

// Expands panels of codes to `type`, F32 or BF16, a few at a time, and has `multiply` take those.
void TIERED(multiply_expanded)(const MatmulArgs *args, FloatType type,
                               void (*multiply)(const MatmulArgs *));

void TIERED(rows_init)(Kernels *kernels);
void TIERED(matmul_init)(Kernels *kernels);
void TIERED(matmul_fp8_init)(Kernels *kernels);
void TIERED(matmul_few_init)(Kernels *kernels);
void TIERED(matmul_wide_init)(Kernels *kernels);
void TIERED(matmul_int16_init)(Kernels *kernels);
void TIERED(attention_init)(Kernels *kernels);
void TIERED(delta_init)(Kernels *kernels);

// Fills in all that this folder implements. The tier adds `codes_int8.multiply`.
ANY_CPU static inline void simd_init(Kernels *kernels) {
    TIERED(rows_init)(kernels);
    TIERED(matmul_init)(kernels);
    TIERED(matmul_fp8_init)(kernels);
    TIERED(matmul_few_init)(kernels);
    TIERED(matmul_wide_init)(kernels);
    TIERED(matmul_int16_init)(kernels);
    TIERED(attention_init)(kernels);
    TIERED(delta_init)(kernels);
}

// Decayed state underflows all the time, and a denormal costs a hundred cycles.
static inline void flush_denormals(void) {
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
}
