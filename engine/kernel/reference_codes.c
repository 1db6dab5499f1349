// Matmul with weights in codes: each panel is decoded, and multiplied as floats.
#include "engine/kernel/reference.h"

typedef enum {
    AS_F32,
    AS_BF16,
    AS_INT8,
    AS_INT16,
} Input;

static float input_at(const MatmulArgs *args, Input input, size_t index) {
    if (input == AS_INT16) {
        const WideBlock *block = (const WideBlock *)args->input + index / DEPTH_STEP;
        return block->scale * (float)block->codes[wide_index(index % DEPTH_STEP)];
    }
    if (input != AS_INT8)
        return float_load(input == AS_F32 ? FLOAT_F32 : FLOAT_BF16, args->input, index);
    const InputBlock *block = (const InputBlock *)args->input + index / DEPTH_STEP;
    return block->scale * (float)block->codes[index % DEPTH_STEP];
}

static inline void multiply(const MatmulArgs *args, Input input) {
    const size_t depth = args->depth, bytes = layout_panel_bytes(args->layout, args->depth);
    float *weights = args->expanded; // [PANEL_ROWS][depth]
    for (int panel = 0; panel < args->panels; panel++) {
        for (int n = 0; n < PANEL_ROWS; n++)
            panel_read_row(args->layout, (const char *)args->weights + panel * bytes, n,
                           args->depth, weights + n * depth);
        for (size_t i = 0; input == AS_BF16 && i < PANEL_ROWS * depth; i++)
            weights[i] = float_from_bits((float_to_bits(weights[i]) + BF16_HALF_STEP) & BF16_MASK);

        for (int row = 0; row < args->rows; row++) {
            float sums[PANEL_ROWS] = {0};
            for (size_t k = 0; k < depth; k++) {
                const float x = input_at(args, input, row * args->input_stride + k);
                for (size_t n = 0; n < PANEL_ROWS; n++)
                    sums[n] += x * weights[n * depth + k];
            }
            finish_row_reference(args, row, panel, sums);
        }
    }
}

static void matmul_f32_codes(const MatmulArgs *args) {
    multiply(args, AS_F32);
}

static void matmul_bf16_codes(const MatmulArgs *args) {
    multiply(args, AS_BF16);
}

static void matmul_int8_codes(const MatmulArgs *args) {
    multiply(args, AS_INT8);
}

static void matmul_int16_codes(const MatmulArgs *args) {
    multiply(args, AS_INT16);
}

// It leaves out the sums, which only the other tiers read.
static void pack_row_int16(void *packed, const float *row, int columns) {
    WideBlock *block = packed;
    for (int first = 0; first < columns; first += DEPTH_STEP, block++) {
        const int count = MIN(DEPTH_STEP, columns - first);
        const float largest = largest_magnitude(row + first, count);
        *block = (WideBlock){.scale = largest / LARGEST_WIDE_CODE};
        for (int i = 0; i < count && isfinite(largest); i++)
            block->codes[wide_index(i)] =
                (int16_t)rintf(row[first + i] * (256 * input_factor(largest)));
    }
}

void codes_init_reference(Kernels *kernels) {
    kernels->codes_exact = kernels->codes_int8 = kernels->matmul_exact[FLOAT_F32];
    kernels->codes_exact.multiply = matmul_f32_codes;
    kernels->codes_int8.multiply = matmul_int8_codes;
    kernels->codes_int8.pack_row = input_row_pack;
    kernels->codes_int8.row_bytes = input_row_bytes;
    kernels->codes_int16 = kernels->codes_int8;
    kernels->codes_int16.multiply = matmul_int16_codes;
    kernels->codes_int16.pack_row = pack_row_int16;
    kernels->codes_int16.row_bytes = wide_row_bytes;
    kernels->codes_bf16 = kernels->matmul_bf16;
    kernels->codes_bf16.multiply = matmul_bf16_codes;
    // Large batches round as on AMX, so that any machine can measure what that costs.
    kernels->most_int8_rows = kernels->most_byte_rows = kernels->most_fp8_rows = 32;
}
