// The quantizers that run while loading, against plain rounding.
#include <stdlib.h>

#include "engine/base/random.h"
#include "engine/load/format/quantize.h"
#include "tests/unit.h"

enum {
    GROUP = 32,
    COLUMNS = 200 * GROUP + GROUP / 2, // the last group is short
};

static float weights[COLUMNS], decoded[COLUMNS];

// Bell-shaped, with a different size in each group.
static void draw_weights(void) {
    Random random = {0};
    for (int k = 0; k < COLUMNS; k++) {
        double sum = 0;
        for (int i = 0; i < 6; i++)
            sum += random_unit(&random) - 0.5;
        weights[k] = (float)ldexp(sum, -(k / GROUP % 3));
    }
}

static void round_trip(Quantization quantization) {
    static uint8_t codes[COLUMNS + GROUP];
    static GroupBits groups[COLUMNS / GROUP + 1];
    StoredMatrix matrix = {.columns = COLUMNS, .layout = float_layout(FLOAT_F32)};
    stored_quantize(&matrix, quantization);
    const RawRow raw = {.lines = {(const uint8_t *)weights}, .columns = {0, COLUMNS}};
    const LooseRow row = matrix.decode(&matrix, &raw, (LooseRow){codes, groups});
    for (int k = 0; k < COLUMNS; k++)
        decoded[k] = affine_apply(layout_affine(&matrix.layout, row.groups[k / GROUP]),
                                  layout_level(&matrix.layout, row.codes[k]));
}

// The weight of the largest magnitude in k's group.
static float extreme(int k) {
    float found = 0;
    for (int i = k / GROUP * GROUP; i < MIN((k / GROUP + 1) * GROUP, COLUMNS); i++)
        found = fabsf(weights[i]) > fabsf(found) ? weights[i] : found;
    return found;
}

TEST(int8_is_within_half_a_step) {
    draw_weights();
    round_trip(QUANTIZE_INT8);
    for (int k = 0; k < COLUMNS; k++) // the step is rounded to BF16
        assert_true(fabsf(decoded[k] - weights[k]) <= fabsf(extreme(k)) / 127 / 2 * (1 + 0x1p-8F));
}

// Q8_0 puts the largest weight at 127.
TEST(int8_has_less_error_than_q8_0_in_as_many_bits) {
    draw_weights();
    round_trip(QUANTIZE_INT8);
    double ours = 0, theirs = 0;
    for (int k = 0; k < COLUMNS; k++) {
        const float step = extreme(k) / 127;
        ours += pow(decoded[k] - weights[k], 2);
        theirs += pow(roundf(weights[k] / step) * step - weights[k], 2);
    }
    print_message("%.3f of its error\n", ours / theirs);
    assert_true(ours < 0.9 * theirs);
    const Layout layout = quantized_layout(QUANTIZE_INT8);
    assert_int_equal(layout_panel_bytes(&layout, GROUP), PANEL_ROWS * 34);
}

// Q4_0 puts the largest weight at -8 of the levels -8 to 7.
TEST(int4_has_less_error_than_q4_0_in_as_many_bits) {
    draw_weights();
    round_trip(QUANTIZE_INT4);
    double ours = 0, theirs = 0;
    for (int k = 0; k < COLUMNS; k++) {
        const float step = extreme(k) / -8;
        ours += pow(decoded[k] - weights[k], 2);
        theirs += pow(fminf(roundf(weights[k] / step), 7) * step - weights[k], 2);
    }
    print_message("%.3f of its error\n", ours / theirs);
    assert_true(ours < 0.85 * theirs);
    const Layout layout = quantized_layout(QUANTIZE_INT4);
    assert_int_equal(layout_panel_bytes(&layout, GROUP), PANEL_ROWS * 18);
}

TEST(zeros_stay_zero_and_a_nan_is_not_hidden) {
    for (Quantization quantization = QUANTIZE_INT8; quantization <= QUANTIZE_INT4; quantization++) {
        draw_weights();
        memset(weights, 0, (GROUP + 1) * sizeof *weights);
        weights[2 * GROUP] = NAN;
        weights[3 * GROUP] = -INFINITY;
        round_trip(quantization);
        for (int k = 0; k <= GROUP; k++)
            assert_true(decoded[k] == 0);
        assert_false(isfinite(decoded[2 * GROUP]) || isfinite(decoded[3 * GROUP]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(int8_is_within_half_a_step),
        cmocka_unit_test(int8_has_less_error_than_q8_0_in_as_many_bits),
        cmocka_unit_test(int4_has_less_error_than_q4_0_in_as_many_bits),
        cmocka_unit_test(zeros_stay_zero_and_a_nan_is_not_hidden),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
