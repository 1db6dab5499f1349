// SplitMix64. Any value is a good seed, so a stream can be started from a counter.
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

static inline uint64_t random_bits(Random *random) {
    uint64_t z = random->state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

// From 0 up to, but not including, 1.
static inline double random_unit(Random *random) {
    return (double)(random_bits(random) >> 11) * 0x1p-53;
}

// From 0 up to, but not including, `limit`.
static inline int random_below(Random *random, int limit) {
    return (int)(random_unit(random) * limit);
}
