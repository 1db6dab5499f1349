// Conversions, against bit patterns that IEEE 754 defines.
#include "engine/kernel/panel.h"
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

TEST(a_packed_panel_gives_its_rows_back) {
    enum {
        COLUMNS = 48,
        DEPTH = 64
    };
    for (FloatType type = 0; type < FLOAT_TYPE_COUNT; type++) {
        uint16_t rows[PANEL_ROWS * DEPTH * 2];
        for (size_t i = 0; i < COUNT_OF(rows); i++)
            rows[i] = (uint16_t)(0x3000 + i); // all different, and finite in every type
        float aligned[PANEL_ROWS * DEPTH], panel[PANEL_ROWS * DEPTH], row[COLUMNS];
        const void *source = type == FLOAT_F32 ? memcpy(aligned, rows, sizeof rows) : rows;

        panel_pack(type, panel, source, COLUMNS);
        for (int r = 0; r < PANEL_ROWS; r++) {
            panel_read_row(type, panel, r, COLUMNS, row);
            for (int c = 0; c < COLUMNS; c++)
                assert_true(row[c] == float_load(type, source, r * DEPTH + c));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bf16_rounds_to_nearest_even),
        cmocka_unit_test(f16_widens_exactly),
        cmocka_unit_test(a_packed_panel_gives_its_rows_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
