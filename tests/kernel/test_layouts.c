// A panel gives back the rows that were put into it, and takes no more room than their numbers.
#include <stdlib.h>

#include "engine/base/memory.h"
#include "tests/kernel/random_panels.h"
#include "tests/unit.h"

enum {
    MAX_COLUMNS = 560
};

TEST(a_panel_of_floats_gives_its_rows_back) {
    enum {
        COLUMNS = 48
    };
    for (FloatType type = 0; type < FLOAT_TYPE_COUNT; type++) {
        const Layout layout = float_layout(type);
        const size_t row_bytes = COLUMNS * float_size(type);
        uint16_t *rows = mem_alloc(PANEL_ROWS, row_bytes);
        for (size_t i = 0; i < PANEL_ROWS * row_bytes / 2; i++)
            rows[i] = (uint16_t)(0x3000 + i); // all different, and finite in every type
        void *panel = mem_alloc(layout_panel_bytes(&layout, COLUMNS), 1);
        for (int n = 0; n < PANEL_ROWS; n++)
            panel_put_row(&layout, panel, n, COLUMNS,
                          (LooseRow){.codes = (uint8_t *)rows + n * row_bytes});
        for (int n = 0; n < PANEL_ROWS; n++) {
            float row[COLUMNS];
            panel_read_row(&layout, panel, n, COLUMNS, row);
            for (int k = 0; k < COLUMNS; k++)
                assert_true(row[k] == float_load(type, rows, n * COLUMNS + k));
        }
        free(rows);
        free(panel);
    }
}

TEST(a_panel_of_codes_gives_its_weights_back_exactly) {
    static double values[PANEL_ROWS * MAX_COLUMNS];
    Random random = {0};
    for (size_t i = 0; i < COUNT_OF(sample_layouts); i++) {
        for (int columns = HALF_BLOCK; columns <= MAX_COLUMNS; columns += HALF_BLOCK) {
            void *panel = random_panels(&sample_layouts[i], 1, columns, &random, values);
            for (int n = 0; n < PANEL_ROWS; n++) {
                float row[MAX_COLUMNS];
                panel_read_row(&sample_layouts[i], panel, n, columns, row);
                for (int k = 0; k < columns; k++)
                    assert_true(row[k] == (float)values[n * columns + k]);
            }
            free(panel);
        }
    }
}

// ggml's blocks of 256 take 144, 176 and 210 bytes. Scales of 6 bits become bytes.
TEST(k_quants_grow_by_at_most_four_bytes_a_block) {
    Layout layout = {CODES_4, .scale = SCALE_INT8, OFFSET_ADDED, .group = 32, .span = 256};
    assert_int_equal(layout_panel_bytes(&layout, 512), 2 * PANEL_ROWS * (144 + 4));
    layout.codes = CODES_5;
    assert_int_equal(layout_panel_bytes(&layout, 512), 2 * PANEL_ROWS * (176 + 4));
    layout = (Layout){CODES_6, .scale = SCALE_INT8, .group = 16, .span = 256};
    assert_int_equal(layout_panel_bytes(&layout, 512), 2 * PANEL_ROWS * 210);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_panel_of_floats_gives_its_rows_back),
        cmocka_unit_test(a_panel_of_codes_gives_its_weights_back_exactly),
        cmocka_unit_test(k_quants_grow_by_at_most_four_bytes_a_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
