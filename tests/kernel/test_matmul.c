#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/model/model.h"
#include "tests/kernel/harness.h"
#include "tests/kernel/random_panels.h"

typedef struct {
    int rows, panels, columns;
    Epilogue epilogue;
    const Layout *layout;
} Shape;

// Packs `input` [rows][columns], and multiplies it into `out`.
static void run(const MatmulKernel *kernel, Shape shape, const float *input, const void *weights,
                float *out, size_t out_stride) {
    const int depth = panel_depth(shape.columns);
    const size_t stride = depth + 32, row_bytes = input_bytes(kernel, stride);
    const size_t bytes = ROUND_UP(shape.rows, INPUT_ROW_STEP) * row_bytes;
    char *packed = memset(mem_alloc(bytes, 1), 0xFF, bytes); // NaN wherever pack_row does not write
    for (int row = 0; row < shape.rows; row++)
        kernel->pack_row(packed + row * row_bytes, input + row * shape.columns, shape.columns);
    void *expanded = mem_alloc(expanded_bytes(depth), 1);
    kernel->multiply(&(MatmulArgs){
        .out = out,
        .input = packed,
        .weights = weights,
        .out_stride = out_stride,
        .input_stride = stride,
        .rows = shape.rows,
        .panels = shape.panels,
        .depth = depth,
        .epilogue = shape.epilogue,
        .prefetch_bytes = (int[]){0, 1024, ONE_STREAM_PREFETCH}[(shape.panels + shape.rows) % 3],
        .layout = shape.layout,
        .expanded = expanded,
    });
    free(expanded);
    free(packed);
}

static void *random_weights(Shape shape) {
    const Layout *layout = shape.layout;
    if (layout->codes == CODES_NONE)
        return random_typed(layout->type, shape.panels * PANEL_ROWS * panel_depth(shape.columns));
    return random_panels(layout, shape.panels, shape.columns, &harness.random, NULL);
}

static void compare(const MatmulKernel *tested, const MatmulKernel *reference, Shape shape) {
    // A spare row and spare columns, which must come back untouched.
    const size_t stride = shape.panels * PANEL_ROWS + 5, count = (shape.rows + 1) * stride;
    float *input = random_floats(shape.rows * shape.columns, 4 / sqrtf((float)shape.columns));
    const Layout *layout = shape.layout;
    void *weights = random_weights(shape);
    float *expected = random_floats(count, 1), *actual = mem_copy(expected, count, sizeof *actual);

    run(reference, shape, input, weights, expected, stride);
    run(tested, shape, input, weights, actual, stride);
    assert_close(actual, expected, count, 2e-5F,
                 "type %d, codes %d, scale %d, group %d: %d rows, %d panels, %d columns, mode %d",
                 layout->type, layout->codes, layout->scale, layout->group, shape.rows,
                 shape.panels, shape.columns, shape.epilogue);
    free(input);
    free(weights);
    free(expected);
    free(actual);
}

static void sweep(const MatmulKernel *tested, const MatmulKernel *reference, FloatType type) {
    const Layout *floats = &(Layout){.type = type};
    static const int rows[] = {1,  2,  3,  4,  5,  6,  7,  8,  9,  12,
                               13, 15, 16, 17, 31, 32, 33, 48, 49, 65};
    static const int columns[] = {16, 32, 48, 96};
    for (size_t r = 0; r < COUNT_OF(rows); r++) {
        // Few rows take their panels as up to four streams.
        for (int panels = 1; panels <= (rows[r] <= 4 ? 9 : 3); panels++) {
            const int width = columns[(r + panels) % COUNT_OF(columns)];
            compare(tested, reference, (Shape){rows[r], panels, width, EPILOGUE_STORE, floats});
            compare(tested, reference, (Shape){rows[r], panels, width, EPILOGUE_ADD, floats});
            compare(tested, reference, (Shape){rows[r], panels, width, EPILOGUE_SWIGLU, floats});
        }
    }
    compare(tested, reference, (Shape){1, 3, 2048, EPILOGUE_STORE, floats});
    compare(tested, reference, (Shape){18, 2, 2048, EPILOGUE_SWIGLU, floats});
}

TEST(exact_matmuls_match) {
    for (FloatType type = 0; type < FLOAT_TYPE_COUNT; type++)
        sweep(&harness.tested.matmul_exact[type], &harness.reference.matmul_exact[type], type);
}

TEST(the_bf16_matmul_matches_the_reference_that_rounds_as_it_does) {
    const MatmulKernel *tested = &harness.tested.matmul_bf16;
    sweep(tested,
          tested->input_type == FLOAT_BF16 ? &harness.reference.matmul_bf16
                                           : &harness.reference.matmul_exact[FLOAT_BF16],
          FLOAT_BF16);
}

// Rounding the weights to BF16 would make errors of a hundred times the bound.
TEST(the_f16_matmul_keeps_every_bit_of_the_weights) {
    const MatmulKernel *tested = &harness.tested.matmul_f16,
                       *reference = &harness.reference.matmul_f16;
    if (tested->multiply == reference->multiply)
        skip();
    sweep(tested, reference, FLOAT_F16);

    // Panels that came from BF16 take a shorter way. Here all do, but for one weight of the third.
    const Shape shape = {35, 5, 64, EPILOGUE_STORE, &(Layout){.type = FLOAT_F16}};
    const size_t stride = shape.panels * PANEL_ROWS, count = shape.rows * stride;
    uint16_t *weights = random_weights(shape);
    for (size_t i = 0; i < stride * shape.columns; i++)
        weights[i] &= ~7;
    weights[3 * PANEL_ROWS * shape.columns - 1] = 0x3C07;
    float *input = random_floats(shape.rows * shape.columns, 1);
    float *expected = random_floats(count, 1), *actual = random_floats(count, 1);
    run(reference, shape, input, weights, expected, stride);
    run(tested, shape, input, weights, actual, stride);
    assert_close(actual, expected, count, 2e-5F, "weights from BF16");
    free(weights);
    free(input);
    free(expected);
    free(actual);
}

// Widths are below, at and above a block, a span and a chunk.
static void sweep_codes(const MatmulKernel *tested, const MatmulKernel *reference, Codes first,
                        Codes last) {
    static const int rows[] = {1, 1, 1, 2, 3, 4, 5, 7, 8, 9, 17, 33, 65, 6};
    static const int columns[] = {16, 32, 48, 128, 256, 272, 544};
    for (size_t i = 0; i < COUNT_OF(sample_layouts); i++) {
        const Layout *layout = &sample_layouts[i];
        if (layout->codes < first || layout->codes > last)
            continue;
        for (size_t r = 0; r < COUNT_OF(rows); r++) {
            const int width = columns[(i + 3 * r) % (rows[r] < 16 ? COUNT_OF(columns) : 4)];
            compare(tested, reference,
                    (Shape){rows[r], 1 + (i + r) % 3, width, (Epilogue)(r % 3), layout});
        }
        compare(tested, reference, (Shape){1 + i % 2, 5 + i % 5, 1056, EPILOGUE_STORE, layout});
    }
}

TEST(matmuls_of_codes_match) {
    sweep_codes(&harness.tested.codes_exact, &harness.reference.codes_exact, CODES_FP8, CODES_8);
    sweep_codes(&harness.tested.codes_int8, &harness.reference.codes_int8, CODES_IQ2_XXS, CODES_8);
    sweep_codes(&harness.tested.codes_int16, &harness.reference.codes_int16, CODES_8, CODES_8);
    if (harness.tested.codes_bf16.multiply != harness.reference.codes_bf16.multiply)
        sweep_codes(&harness.tested.codes_bf16, &harness.reference.codes_bf16, CODES_FP8, CODES_8);
}

// On tiles, work on one block overlaps the next: across chunks, panels and batches of rows.
TEST(matmuls_of_many_blocks_match) {
    static const int rows[] = {11, 14, 15, 16, 32, 47, 129};
    const Layout *bf16 = &(Layout){.type = FLOAT_BF16};
    const Layout layouts[] = {
        {CODES_8, .top = 255, .scale = SCALE_F16, .group = 32, .zero = 128},
        {CODES_5, .top = 31, .scale = SCALE_F16, .group = 16, .zero = 16},
        {CODES_4, .top = 15, .scale = SCALE_F16, .group = 32, .zero = 8},
        {CODES_4, .top = 15, .scale = SCALE_INT8, .group = 32, .span = 256, .offset = OFFSET_ADDED},
    };
    for (size_t r = 0; r < COUNT_OF(rows); r++)
        for (size_t i = 0; i < COUNT_OF(layouts); i++)
            compare(&harness.tested.codes_int8, &harness.reference.codes_int8,
                    (Shape){rows[r], 2, 288, (Epilogue)((r + i) % 3), &layouts[i]});
    for (int i = 0; i < 2 && harness.tested.matmul_bf16.input_type == FLOAT_BF16; i++)
        compare(&harness.tested.matmul_bf16, &harness.reference.matmul_bf16,
                (Shape){33, 5, 512 + 32 * i, EPILOGUE_ADD, bf16});
}

// The engine packs a row piece by piece, and split-K multiplies it so.
static void compare_in_pieces(const MatmulKernel *kernel, const Layout *layout, int rows) {
    const Shape whole = {rows, 1, PACK_COLUMNS + 48, EPILOGUE_STORE, layout};
    float *input = random_floats(rows * whole.columns, 1);
    char *weights = random_weights(whole);
    float *expected = random_floats(rows * PANEL_ROWS, 1);
    float *actual = mem_alloc(rows * PANEL_ROWS, sizeof *actual);
    run(kernel, whole, input, weights, expected, PANEL_ROWS);

    const size_t stride = panel_depth(whole.columns), bytes = input_bytes(kernel, stride);
    char *packed = mem_alloc(ROUND_UP(rows, INPUT_ROW_STEP), bytes);
    void *expanded = mem_alloc(expanded_bytes(whole.columns), 1);
    for (int first = 0; first < whole.columns; first += PACK_COLUMNS) {
        const int count = MIN(PACK_COLUMNS, whole.columns - first);
        char *piece = packed + input_bytes(kernel, first);
        for (int row = 0; row < rows; row++)
            kernel->pack_row(piece + row * bytes, input + row * whole.columns + first, count);
        kernel->multiply(&(MatmulArgs){
            actual, piece, weights + (first > 0 ? layout_panel_bytes(layout, first) : 0),
            PANEL_ROWS, stride, rows, 1, panel_depth(count), EPILOGUE_ADD, .layout = layout,
            .expanded = expanded});
    }
    assert_close(actual, expected, (size_t)rows * PANEL_ROWS, 2e-5F, "codes %d, scale %d, %d rows",
                 layout->codes, layout->scale, rows);
    free(input);
    free(weights);
    free(expected);
    free(actual);
    free(packed);
    free(expanded);
}

TEST(a_product_may_be_cut_by_columns) {
    for (size_t i = 0; i < COUNT_OF(sample_layouts) + FLOAT_TYPE_COUNT; i++) {
        Matrix matrix = {.layout = i < FLOAT_TYPE_COUNT ? float_layout(i)
                                                        : sample_layouts[i - FLOAT_TYPE_COUNT]};
        if (!layout_cuts_at(&matrix.layout, PACK_COLUMNS))
            continue;
        matrix_choose_kernels(&matrix, &harness.tested, false);
        compare_in_pieces(matrix.kernel, &matrix.layout, 3);
        if (matrix.most_rows < INT32_MAX)
            compare_in_pieces(matrix.batch_kernel, &matrix.layout, 9);
    }
}

// Alone, each row also takes its panels in another order.
static void compare_with_rows_alone(const MatmulKernel *kernel, Shape shape) {
    const size_t stride = shape.panels * PANEL_ROWS, count = shape.rows * stride;
    float *input = random_floats(shape.rows * shape.columns, 1);
    void *weights = random_weights(shape);
    float *together = random_floats(count, 1), *alone = mem_copy(together, count, sizeof *alone);
    run(kernel, shape, input, weights, together, stride);
    Shape one = shape;
    one.rows = 1;
    for (int row = 0; row < shape.rows; row++)
        run(kernel, one, input + row * shape.columns, weights, alone + row * stride, stride);
    assert_close(together, alone, count, 0, "type %d, codes %d, scale %d, top %d: %d rows",
                 shape.layout->type, shape.layout->codes, shape.layout->scale, shape.layout->top,
                 shape.rows);
    free(input);
    free(weights);
    free(together);
    free(alone);
}

// The harness gives AMX no rows for vectors, so it is the tiles that are tested there.
TEST(a_row_has_the_same_bits_in_any_batch) {
    static const int rows[] = {2, 3, 4, 5, 9, 19};
    for (size_t i = 0; i < 2 * (COUNT_OF(sample_layouts) + FLOAT_TYPE_COUNT); i++) {
        const size_t index = i / 2;
        Matrix matrix = {.layout = index < FLOAT_TYPE_COUNT
                                       ? float_layout(index)
                                       : sample_layouts[index - FLOAT_TYPE_COUNT]};
        matrix_choose_kernels(&matrix, &harness.tested, i % 2);
        for (size_t r = i % 2 * 4; r < COUNT_OF(rows) - i % 2; r++)
            compare_with_rows_alone(
                matrix.kernel,
                (Shape){rows[r], r < 3 ? 5 : 1, 288, (Epilogue)((i + r) % 3), &matrix.layout});
    }
}

TEST(int8_input_has_the_bits_of_the_reference) {
    static const int columns[] = {16, 32, 48, 256, 272, 512, 560, 1056};
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        float *row = random_floats(columns[i], powf(100, (float)i - 4));
        if (columns[i] > 2 * DEPTH_STEP)
            memset(row + DEPTH_STEP, 0, DEPTH_STEP * sizeof *row);
        const size_t bytes = input_bytes(&harness.reference.codes_int8, panel_depth(columns[i]));
        void *expected = mem_alloc(bytes, 1), *actual = mem_alloc(bytes, 1);
        harness.reference.codes_int8.pack_row(expected, row, columns[i]);
        harness.tested.codes_int8.pack_row(actual, row, columns[i]);
        assert_memory_equal(actual, expected, bytes);
        free(row);
        free(expected);
        free(actual);
    }
}

TEST(the_integer_matmuls_hide_neither_a_nan_nor_an_infinity) {
    enum {
        COLUMNS = 2 * DEPTH_STEP,
        ROWS = 6
    };
    const Layout layout = {CODES_8, .top = 255, .scale = SCALE_F16, .group = 32, .zero = 128};
    float input[ROWS][COLUMNS] = {[0][5] = NAN, [1][40] = INFINITY}, out[ROWS][PANEL_ROWS];
    for (int turn = 0; turn < 4; turn++) { // a batch has a kernel of its own
        const Shape shape = {turn % 2 ? ROWS : ROWS / 2, 1, COLUMNS, EPILOGUE_STORE, &layout};
        void *weights = random_weights(shape);
        run(turn < 2 ? &harness.tested.codes_int8 : &harness.tested.codes_int16, shape, input[0],
            weights, out[0], PANEL_ROWS);
        for (int i = 0; i < PANEL_ROWS; i++)
            assert_true(!isfinite(out[0][i]) && !isfinite(out[1][i]) && out[2][i] == 0);
        free(weights);
    }
}

// Rounding uniform weights to 8 bits makes a relative error of 1 / 255. The kernels that the engine
// takes may add half of that variance. With int8 input they would add from 1 to 30 times as much.
TEST(input_adds_little_to_the_error_of_8_bit_weights_despite_an_outlier) {
    Matrix matrix = {.layout = {CODES_8, .top = 255, .scale = SCALE_F16, .group = 32, .zero = 128}};
    matrix_choose_kernels(&matrix, &harness.tested, false);
    for (int turn = 0; turn < 9; turn++) {
        const Shape shape = {(int[]){3, 8, 40}[turn % 3], 8, 256, EPILOGUE_STORE, &matrix.layout};
        const size_t stride = shape.panels * PANEL_ROWS, count = shape.rows * stride;
        float *input = random_floats(shape.rows * shape.columns, 1);
        for (int row = 0; row < shape.rows; row++)
            input[row * shape.columns + 37] *= (float[]){1, 26, 100}[turn / 3];
        void *weights = random_weights(shape);
        float *expected = random_floats(count, 1), *actual = random_floats(count, 1);
        run(&harness.reference.codes_exact, shape, input, weights, expected, stride);
        run(shape.rows <= matrix.most_rows ? matrix.kernel : matrix.batch_kernel, shape, input,
            weights, actual, stride);

        double error = 0, size = 0;
        for (size_t i = 0; i < count; i++) {
            error += pow(actual[i] - expected[i], 2);
            size += pow(expected[i], 2);
        }
        if (!(error / size * 255 * 255 < 0.5))
            fail_msg("turn %d adds %g of the variance", turn, error / size * 255 * 255);
        free(input);
        free(weights);
        free(expected);
        free(actual);
    }
}

// Sums of 16 bits would saturate here, if a kernel kept too many products in one.
TEST(the_largest_levels_times_the_largest_inputs_do_not_saturate) {
    for (size_t i = 0; i < 4 * COUNT_OF(sample_layouts); i++) {
        Layout layout = sample_layouts[i / 4];
        if (layout.codes == CODES_FP8 || (codes_are_indices(layout.codes) && i % 2 == 0))
            continue;
        GroupBits one = {.scale = float_to_bits(1)};
        if (layout.scale == SCALE_INT8 || layout.scale == SCALE_ODD) { // they choose the kernel
            one = (GroupBits){.scale = layout.scale == SCALE_INT8, .outer_scale = 0x3C00};
            layout.divisor = 1;
        } else {
            layout.scale = SCALE_F32;
            layout.offset = OFFSET_NONE;
            layout.span = 0;
        }
        uint8_t codes[DEPTH_STEP], extreme = 0;
        const int wanted = i % 2 ? layout.top : 0;
        uint8_t top_levels[16];
        if (codes_are_indices(layout.codes))
            layout.levels = memset(top_levels, layout.top, sizeof top_levels);
        while (layout_level(&layout, extreme) != (float)wanted)
            extreme++;
        memset(codes, extreme, sizeof codes);
        GroupBits ones[2] = {one, one};
        void *panel = mem_alloc(layout_panel_bytes(&layout, DEPTH_STEP), 1);
        panel_put_row(&layout, panel, 0, DEPTH_STEP, (LooseRow){codes, ones});

        float input[6 * DEPTH_STEP], out[6 * PANEL_ROWS];
        for (int k = 0; k < 6 * DEPTH_STEP; k++)
            input[k] = k < DEPTH_STEP ? 127 : -127;
        const int rows = i / 2 % 2 ? 6 : 1; // a batch has a kernel of its own
        run(&harness.tested.codes_int8, (Shape){rows, 1, DEPTH_STEP, EPILOGUE_STORE, &layout},
            input, panel, out, PANEL_ROWS);
        assert_true(out[0] == (float)(127 * DEPTH_STEP * (wanted - layout.zero)));
        assert_true(rows == 1 || out[PANEL_ROWS] == -out[0]);
        free(panel);
    }
}

// Rounding only the input to BF16, as AMX does, makes a relative error of 1.6e-3. A few
// outputs of SwiGLU outweigh the rest, so a steady estimate takes hundreds.
static void compare_int16(Shape shape) {
    const Kernels *reference = &harness.reference;
    const size_t stride = shape.panels * PANEL_ROWS + 5, count = (shape.rows + 1) * stride;
    float *input = random_floats(shape.rows * shape.columns, 4 / sqrtf((float)shape.columns));
    void *weights = random_weights(shape);
    float *expected = random_floats(count, 1e-3F),
          *actual = mem_copy(expected, count, sizeof *actual);
    run(shape.layout->codes == CODES_NONE ? &reference->matmul_exact[shape.layout->type]
                                          : &reference->codes_exact,
        shape, input, weights, expected, stride);
    run(&harness.tested.matmul_int16, shape, input, weights, actual, stride);

    double error = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        if (i / stride == (size_t)shape.rows ||
            i % stride >= panel_out_column(shape.epilogue, shape.panels))
            assert_true(actual[i] == expected[i]);
        error += pow(actual[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    if (!(sqrt(error / size) < 8e-4))
        fail_msg("codes %d: %d rows, %d columns, mode %d: an error of %g", shape.layout->codes,
                 shape.rows, shape.columns, shape.epilogue, sqrt(error / size));
    free(input);
    free(weights);
    free(expected);
    free(actual);
}

TEST(the_int16_matmul_has_under_half_the_error_of_bf16) {
    if (!harness.tested.matmul_int16.multiply)
        skip();
    static const int rows[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 255, 256, 257};
    static const int columns[] = {16, 32, 48, 240, 256, 272, 544};
    for (size_t i = 0; i < COUNT_OF(sample_layouts) + 2; i++) {
        const Layout layout = i < COUNT_OF(sample_layouts)
                                  ? sample_layouts[i]
                                  : float_layout(i % 2 ? FLOAT_BF16 : FLOAT_F16);
        for (size_t r = 0; r < COUNT_OF(rows) && (layout.codes <= CODES_FP8 || layout.top >= 64);
             r++)
            compare_int16((Shape){rows[r], rows[r] < 9 ? 1 + 240 / rows[r] : 1 + (int)r % 3,
                                  columns[(i + r) % COUNT_OF(columns)], (Epilogue)(r % 3),
                                  &layout});
    }
}

// Equal columns give the largest sum, and a lone one the largest term.
TEST(the_int16_matmul_neither_overflows_nor_hides_a_nan) {
    if (!harness.tested.matmul_int16.multiply)
        skip();
    enum {
        COLUMNS = 256,
        ROWS = 4
    };
    uint16_t weights[PANEL_ROWS * COLUMNS];
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        weights[i] = bf16_from_float(3);
    weights[panel_index(FLOAT_BF16, 1, 7)] = bf16_from_float(NAN);
    float input[ROWS][COLUMNS] = {[1][5] = -1e6F, [3][9] = NAN}, out[ROWS][PANEL_ROWS];
    for (int k = 0; k < COLUMNS; k++)
        input[0][k] = 2;
    const Layout layout = float_layout(FLOAT_BF16);
    run(&harness.tested.matmul_int16, (Shape){ROWS, 1, COLUMNS, EPILOGUE_STORE, &layout}, input[0],
        weights, out[0], PANEL_ROWS);
    assert_close((float[]){out[0][0], out[1][0], out[2][0]}, (float[]){6 * COLUMNS, -3e6F, 0}, 3,
                 2e-5F, "extremes");
    assert_true(isnan(out[0][1]) && isnan(out[3][0]));
}

int run_matmul_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_matmuls_match),
        cmocka_unit_test(the_bf16_matmul_matches_the_reference_that_rounds_as_it_does),
        cmocka_unit_test(the_f16_matmul_keeps_every_bit_of_the_weights),
        cmocka_unit_test(matmuls_of_codes_match),
        cmocka_unit_test(matmuls_of_many_blocks_match),
        cmocka_unit_test(int8_input_has_the_bits_of_the_reference),
        cmocka_unit_test(the_integer_matmuls_hide_neither_a_nan_nor_an_infinity),
        cmocka_unit_test(input_adds_little_to_the_error_of_8_bit_weights_despite_an_outlier),
        cmocka_unit_test(the_largest_levels_times_the_largest_inputs_do_not_saturate),
        cmocka_unit_test(the_int16_matmul_has_under_half_the_error_of_bf16),
        cmocka_unit_test(the_int16_matmul_neither_overflows_nor_hides_a_nan),
        cmocka_unit_test(a_product_may_be_cut_by_columns),
        cmocka_unit_test(a_row_has_the_same_bits_in_any_batch),
    };
    return cmocka_run_group_tests_name("matmul", tests, NULL, NULL);
}
