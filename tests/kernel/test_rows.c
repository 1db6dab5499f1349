#include <stdlib.h>

#include "engine/base/memory.h"
#include "tests/kernel/harness.h"

// Changes `x`, with `y` as the second operand.
typedef void RowOperation(const Kernels *kernels, float *x, const float *y, int count);

static void compare(RowOperation *operation, float x_scale, float y_scale) {
    static const int counts[] = {16, 32, 48, 2048};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        float *expected = random_floats(counts[i], x_scale), *y = random_floats(counts[i], y_scale);
        float *actual = mem_copy(expected, counts[i], sizeof *actual);
        operation(&harness.reference, expected, y, counts[i]);
        operation(&harness.tested, actual, y, counts[i]);
        assert_close(actual, expected, counts[i], 1e-6F, "%d values", counts[i]);
        free(expected);
        free(actual);
        free(y);
    }
}

static void rms_norm(const Kernels *kernels, float *x, const float *y, int count) {
    kernels->rms_norm(x, x, y, 1e-6F, count);
}

static void l2_norm(const Kernels *kernels, float *x, const float *y, int count) {
    kernels->l2_norm(x, y[0], 1e-6F, count);
}

static void gate_silu(const Kernels *kernels, float *x, const float *y, int count) {
    kernels->gate_silu(x, y, count);
}

static void gate_sigmoid(const Kernels *kernels, float *x, const float *y, int count) {
    kernels->gate_sigmoid(x, y, count);
}

static void add_scaled(const Kernels *kernels, float *x, const float *y, int count) {
    kernels->add_scaled(x, y, -0.3F, count);
}

TEST(norms_match_also_where_epsilon_matters) {
    compare(rms_norm, 100, 2);
    compare(rms_norm, 1e-3F, 2);
    compare(l2_norm, 100, 30);
    compare(l2_norm, 1e-4F, 30);
}

TEST(gates_match_also_where_exp_overflows) {
    compare(gate_silu, 2, 6);
    compare(gate_silu, 2, 1000);
    compare(gate_sigmoid, 2, 6);
    compare(gate_sigmoid, 2, 1000);
}

TEST(scaled_sums_match) {
    compare(add_scaled, 2, 2);
}

static const int softmax_counts[] = {1, 7, 8, 9, 15, 16, 17, 511, 512, 513, 5003};

TEST(softmax_matches_also_with_masked_values) {
    for (size_t i = 0; i < COUNT_OF(softmax_counts); i++) {
        const int count = softmax_counts[i];
        float *x = random_floats(count, 10), *expected = random_floats(count, 1);
        float *actual = random_floats(count, 1);
        for (int j = 0; j < count; j++)
            x[j] = j % 5 == 4 ? -INFINITY : x[j] - 20;

        const float best = harness.reference.maximum(x, count);
        assert_true(harness.tested.maximum(x, count) == best);
        const float total = harness.reference.exp_sum(expected, x, best, 1.5F, count);
        const float tested_total = harness.tested.exp_sum(actual, x, best, 1.5F, count);
        assert_close(&tested_total, &total, 1, 1e-6F, "the sum of %d", count);
        for (int j = 0; j < count; j++) // relative, so that small terms count and a mask gives 0
            assert_true(fabsf(actual[j] - expected[j]) <= 4e-7F * expected[j]);
        free(x);
        free(expected);
        free(actual);
    }
}

TEST(the_maximum_shows_a_nan_anywhere) {
    for (int at = 0; at < 85; at++) {
        float *x = random_floats(85, 1);
        x[at] = NAN;
        assert_true(isnan(harness.reference.maximum(x, 85)));
        assert_true(isnan(harness.tested.maximum(x, 85)));
        free(x);
    }
}

int run_row_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(norms_match_also_where_epsilon_matters),
        cmocka_unit_test(gates_match_also_where_exp_overflows),
        cmocka_unit_test(scaled_sums_match),
        cmocka_unit_test(softmax_matches_also_with_masked_values),
        cmocka_unit_test(the_maximum_shows_a_nan_anywhere),
    };
    return cmocka_run_group_tests_name("rows", tests, NULL, NULL);
}
