#include <stdlib.h>

#include "engine/base/memory.h"
#include "tests/kernel/harness.h"

typedef struct {
    int rows, panels, columns;
    Epilogue epilogue;
} Shape;

// Packs `input` [rows][columns], and multiplies it into `out`.
static void run(const MatmulKernel *kernel, Shape shape, const float *input, const void *weights,
                float *out, size_t out_stride) {
    const int depth = panel_depth(shape.columns);
    const size_t stride = depth + 32, row_bytes = stride * float_size(kernel->input_type);
    const size_t bytes = ROUND_UP(shape.rows, INPUT_ROW_STEP) * row_bytes;
    char *packed = memset(mem_alloc(bytes, 1), 0xFF, bytes); // NaN wherever pack_row does not write
    for (int row = 0; row < shape.rows; row++)
        kernel->pack_row(packed + row * row_bytes, input + row * shape.columns, shape.columns);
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
    });
    free(packed);
}

static void compare(const MatmulKernel *tested, const MatmulKernel *reference, FloatType type,
                    Shape shape) {
    // A spare row and spare columns, which must come back untouched.
    const size_t stride = shape.panels * PANEL_ROWS + 5, count = (shape.rows + 1) * stride;
    float *input = random_floats(shape.rows * shape.columns, 4 / sqrtf((float)shape.columns));
    void *weights = random_typed(type, shape.panels * PANEL_ROWS * panel_depth(shape.columns));
    float *expected = random_floats(count, 1), *actual = mem_copy(expected, count, sizeof *actual);

    run(reference, shape, input, weights, expected, stride);
    run(tested, shape, input, weights, actual, stride);
    assert_close(actual, expected, count, 2e-5F, "type %d, %d rows, %d panels, %d columns, mode %d",
                 type, shape.rows, shape.panels, shape.columns, shape.epilogue);
    free(input);
    free(weights);
    free(expected);
    free(actual);
}

static void sweep(const MatmulKernel *tested, const MatmulKernel *reference, FloatType type) {
    static const int rows[] = {1,  2,  3,  4,  5,  6,  7,  8,  9,  12,
                               13, 15, 16, 17, 31, 32, 33, 48, 49, 65};
    static const int columns[] = {16, 32, 48, 96};
    for (size_t r = 0; r < COUNT_OF(rows); r++) {
        // Few rows take their panels as up to four streams.
        for (int panels = 1; panels <= (rows[r] <= 4 ? 9 : 3); panels++) {
            const int width = columns[(r + panels) % COUNT_OF(columns)];
            compare(tested, reference, type, (Shape){rows[r], panels, width, EPILOGUE_STORE});
            compare(tested, reference, type, (Shape){rows[r], panels, width, EPILOGUE_ADD});
            compare(tested, reference, type, (Shape){rows[r], panels, width, EPILOGUE_SWIGLU});
        }
    }
    compare(tested, reference, type, (Shape){1, 3, 2048, EPILOGUE_STORE});
    compare(tested, reference, type, (Shape){18, 2, 2048, EPILOGUE_SWIGLU});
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

int run_matmul_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_matmuls_match),
        cmocka_unit_test(the_bf16_matmul_matches_the_reference_that_rounds_as_it_does),
    };
    return cmocka_run_group_tests_name("matmul", tests, NULL, NULL);
}
