// The peak loops must do as many operations as they claim, and their sums show how many they did.
#include "bench/machine/peak.h"
#include "tests/kernel/harness.h"

TEST(each_loop_counts_the_products_that_it_sums) {
    const Tier *tier = harness.tier;
    for (Arithmetic kind = 0; kind < ARITHMETIC_COUNT; kind++) {
        PeakLoop *loop = peak_loop(tier, kind);
        assert_int_equal(
            loop != NULL,
            tier_includes(tier, tier_named(kind == ARITHMETIC_BF16 ? "avx512" : "avx2")));
        if (!loop)
            continue;
        const uint32_t ones[] = {0x3F800000, 0x3F803F80, 0x01010101};
        PeakSums sums = {{0}};
        harness.tested.begin_thread(); // so that it inherits no other kernel's tiles
        const double operations = loop(3, ones[kind], &sums);
        double products = 0;
        for (int i = 0; i < PEAK_SUM_LANES; i++)
            products += kind == ARITHMETIC_INT8 ? (double)sums.integers[i] : sums.floats[i];
        assert_true(products > 0);
        assert_int_equal(operations, 2 * products);
    }
}

int run_peak_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_loop_counts_the_products_that_it_sums),
    };
    return cmocka_run_group_tests_name("peak", tests, NULL, NULL);
}
