#include "engine/kernel/reference.h"

// The functions that take types are inlined into the ones that fix them.
#define INLINE static inline __attribute__((always_inline))

INLINE void pack_row(FloatType type, void *packed, const float *row, int columns) {
    for (int i = 0; i < panel_depth(columns); i++)
        float_store(type, packed, i, i < columns ? row[i] : 0);
}

INLINE void dot_panel(const MatmulArgs *args, FloatType input_type, FloatType weight_type, int row,
                      int panel, float sums[PANEL_ROWS]) {
    const char *weights =
        (const char *)args->weights + panel * panel_bytes(weight_type, args->depth);
    memset(sums, 0, PANEL_ROWS * sizeof *sums);
    for (int k = 0; k < args->depth; k++) {
        const float x = float_load(input_type, args->input, row * args->input_stride + k);
        for (int n = 0; n < PANEL_ROWS; n++)
            sums[n] += x * float_load(weight_type, weights, panel_index(weight_type, n, k));
    }
}

void finish_row_reference(const MatmulArgs *args, int row, int panel,
                          const float sums[PANEL_ROWS]) {
    float *out = args->out + row * args->out_stride + panel_out_column(args->epilogue, panel);
    for (size_t n = 0; n < panel_out_column(args->epilogue, 1); n++) {
        if (args->epilogue == EPILOGUE_SWIGLU)
            out[n] = sums[n] * sigmoid(sums[n]) * sums[HALF_PANEL + n];
        else
            out[n] = args->epilogue == EPILOGUE_ADD ? out[n] + sums[n] : sums[n];
    }
}

INLINE void multiply(const MatmulArgs *args, FloatType input_type, FloatType weight_type) {
    for (int panel = 0; panel < args->panels; panel++) {
        for (int row = 0; row < args->rows; row++) {
            float sums[PANEL_ROWS];
            dot_panel(args, input_type, weight_type, row, panel, sums);
            finish_row_reference(args, row, panel, sums);
        }
    }
}

static void pack_row_f32(void *packed, const float *row, int columns) {
    pack_row(FLOAT_F32, packed, row, columns);
}

static void pack_row_bf16(void *packed, const float *row, int columns) {
    pack_row(FLOAT_BF16, packed, row, columns);
}

static void matmul_f32_bf16(const MatmulArgs *args) {
    multiply(args, FLOAT_F32, FLOAT_BF16);
}

static void matmul_f32_f16(const MatmulArgs *args) {
    multiply(args, FLOAT_F32, FLOAT_F16);
}

static void matmul_f32_f32(const MatmulArgs *args) {
    multiply(args, FLOAT_F32, FLOAT_F32);
}

static void matmul_bf16_bf16(const MatmulArgs *args) {
    multiply(args, FLOAT_BF16, FLOAT_BF16);
}

static void matmul_bf16_f16(const MatmulArgs *args) {
    multiply(args, FLOAT_BF16, FLOAT_F16);
}

void matmul_init_reference(Kernels *kernels) {
    const MatmulKernel exact = {
        .pack_row = pack_row_f32,
        .input_type = FLOAT_F32,
        .block_bytes = 256 << 10,
        .free_rows = 1,
    };
    for (int type = 0; type < FLOAT_TYPE_COUNT; type++)
        kernels->matmul_exact[type] = exact;
    kernels->matmul_exact[FLOAT_BF16].multiply = matmul_f32_bf16;
    kernels->matmul_exact[FLOAT_F16].multiply = matmul_f32_f16;
    kernels->matmul_exact[FLOAT_F32].multiply = matmul_f32_f32;

    // It rounds as AVX-512 and AMX do, so that any machine can measure what that costs.
    kernels->matmul_bf16 = exact;
    kernels->matmul_bf16.pack_row = pack_row_bf16;
    kernels->matmul_bf16.multiply = matmul_bf16_bf16;
    kernels->matmul_bf16.input_type = FLOAT_BF16;
    kernels->matmul_f16 = kernels->matmul_bf16;
    kernels->matmul_f16.multiply = matmul_bf16_f16;
}
