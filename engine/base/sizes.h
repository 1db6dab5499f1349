// Arithmetic on sizes and index ranges.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(n, divisor) (((n) + (divisor)-1) / (divisor))
#define ROUND_UP(n, multiple) (CEIL_DIV(n, multiple) * (multiple))

enum {
    CACHE_LINE = 64
};

// False on overflow.
static inline bool checked_add(size_t a, size_t b, size_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool checked_multiply(size_t a, size_t b, size_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

// The least that is no smaller than `n`, which is at most SIZE_MAX / 2.
static inline size_t next_power_of_two(size_t n) {
    size_t power = 1;
    while (power < n)
        power *= 2;
    return power;
}

static inline double gibibytes(size_t bytes) {
    return (double)bytes / (1 << 30);
}

// The indices from `begin` up to, but not including, `end`.
typedef struct {
    int begin, end;
} Range;

static inline int range_size(Range range) {
    return range.end - range.begin;
}

// Cuts `whole` into `count` equal parts, at multiples of `granule` from its start, and returns one.
static inline Range range_share(Range whole, int granule, int index, int count) {
    const int64_t granules = CEIL_DIV(range_size(whole), granule);
    const int begin = whole.begin + (int)(granules * index / count) * granule;
    const int end = whole.begin + (int)(granules * (index + 1) / count) * granule;
    return (Range){MIN(begin, whole.end), MIN(end, whole.end)};
}
