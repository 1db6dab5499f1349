// What the kernel tests share: the two tables under comparison, and random operands.
#pragma once

#include "engine/backend/tier.h"
#include "engine/base/random.h"
#include "tests/unit.h"

typedef struct {
    const Tier *tier;
    Kernels reference, tested;
    Random random;
} Harness;

extern Harness harness;

// Blocks are of the exact size, so that a sanitizer sees any over-read. The test frees them.
float *random_floats(size_t count, float scale);  // uniform in (-scale, scale)
void *random_typed(FloatType type, size_t count); // below 1 in size

// Each value must be within tolerance * (1 + |expected|).
void assert_close(const float *actual, const float *expected, size_t count, float tolerance,
                  const char *format, ...) PRINTF_LIKE(5, 6);

int run_matmul_tests(void);
int run_mixer_tests(void);
int run_peak_tests(void);
int run_row_tests(void);
