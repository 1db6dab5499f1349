// Conversions, against bit patterns that IEEE 754 and OCP define.
#include "engine/kernel/floats.h"
#include "tests/unit.h"

TEST(bf16_rounds_to_nearest_even) {
    assert_int_equal(bf16_from_float(1), 0x3F80);
    assert_int_equal(bf16_from_float(1 + 0x1p-8F), 0x3F80);
    assert_int_equal(bf16_from_float(1 + 0x1p-8F + 0x1p-20F), 0x3F81);
    assert_int_equal(bf16_from_float(-(1 + 0x3p-8F)), 0xBF82);
    assert_int_equal(bf16_from_float(INFINITY), 0x7F80);
    assert_true(isnan(float_from_bf16(bf16_from_float(float_from_bits(0x7FFFFFFF)))));
    assert_true(isnan(float_from_bf16(bf16_from_float(float_from_bits(0x7F800001)))));
}

TEST(f16_widens_exactly) {
    assert_true(float_from_f16(0x3C00) == 1);
    assert_true(float_from_f16(0xC100) == -2.5F);
    assert_true(float_from_f16(0x7BFF) == 65504);
    assert_true(float_from_f16(0x0001) == 0x1p-24F);
    assert_true(float_from_f16(0xFC00) == -INFINITY);
    assert_true(isnan(float_from_f16(0x7E00)));
}

TEST(e4m3_widens_exactly) {
    assert_true(float_from_e4m3(0x38) == 1);
    assert_true(float_from_e4m3(0xFE) == -448);
    assert_true(float_from_e4m3(0x08) == 0x1p-6F);
    assert_true(float_from_e4m3(0x01) == 0x1p-9F);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bf16_rounds_to_nearest_even),
        cmocka_unit_test(f16_widens_exactly),
        cmocka_unit_test(e4m3_widens_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
