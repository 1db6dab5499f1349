// Compares each tier's kernels with the reference, at sizes below, at and above their tile edges.
// The reference itself answers to transformers, in tests/model.
#include "tests/kernel/harness.h"

#include "engine/base/memory.h"
#include "tests/tiers.h"

Harness harness;

float *random_floats(size_t count, float scale) {
    float *values = mem_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = scale * (float)(2 * random_unit(&harness.random) - 1);
    return values;
}

void *random_typed(FloatType type, size_t count) {
    void *values = mem_alloc(count, float_size(type));
    for (size_t i = 0; i < count; i++) {
        if (type == FLOAT_F16) // any sign and fraction, and any exponent below 0, denormals too
            ((uint16_t *)values)[i] = (uint16_t)(random_below(&harness.random, 0x3C00) |
                                                 random_below(&harness.random, 2) << 15);
        else
            float_store(type, values, i, (float)(2 * random_unit(&harness.random) - 1));
    }
    return values;
}

void assert_close(const float *actual, const float *expected, size_t count, float tolerance,
                  const char *format, ...) {
    for (size_t i = 0; i < count; i++) {
        if (fabsf(actual[i] - expected[i]) <= tolerance * (1 + fabsf(expected[i])))
            continue;
        va_list arguments;
        va_start(arguments, format);
        vprint_error(format, arguments);
        va_end(arguments);
        fail_msg(": [%zu] is %.9g, not %.9g", i, actual[i], expected[i]);
    }
}

static int run_tier(const Tier *tier) {
    if (!tier->base)
        return 0;
    harness.tier = tier;
    tier_kernels(tier_named("reference"), &harness.reference);
    tier_kernels(tier, &harness.tested);
    harness.tested.begin_thread();
    return run_matmul_tests() + run_mixer_tests() + run_row_tests() + run_peak_tests();
}

int main(int argc, char **argv) {
    return for_each_tier(argc, argv, run_tier);
}
