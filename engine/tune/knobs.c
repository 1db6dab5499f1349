#include "engine/tune/knobs.h"

#define ROWS UNIT_ROWS, 0, 1 << 15 // the most that a step can have
#define KIB UNIT_KIB, 1, 1 << 16   // multiply.c keeps a block within its scratch space
#define SWITCH UNIT_SWITCH, false, true

const KnobFacts knobs[KNOB_COUNT] = {
    [KNOB_BF16_VECTOR_ROWS] = {"bf16_rows_without_tiles", ROWS},
    [KNOB_INT8_VECTOR_ROWS] = {"int8_rows_without_tiles", ROWS},
    [KNOB_INTEGER_ROWS] = {"integer_rows_without_batch_kernel", ROWS},
    [KNOB_FP8_ROWS] = {"fp8_rows_without_batch_kernel", ROWS},
    [KNOB_BF16_BLOCK] = {"bf16_block_kib", KIB},
    [KNOB_INT8_BLOCK] = {"int8_block_kib", KIB},
    [KNOB_BATCH_BLOCK] = {"batch_block_kib", KIB},
    [KNOB_ONEDNN] = {"prefill_with_onednn", SWITCH},
    [KNOB_HUGE_PAGES] = {"huge_pages", SWITCH},
};

Setup setup_default(Tier tier) {
    Setup setup = {.huge_pages = true};
    tier_kernels(tier, &setup.kernels);
    return setup;
}

// A kernel with no tiles has no such threshold.
static int vector_rows(const MatmulKernel *kernel) {
    return kernel->vector_rows > 0 ? kernel->vector_rows : NO_VALUE;
}

// A tier that never takes the batch kernel for some codes may have none that suits them.
static int most_rows(int rows) {
    return rows < INT32_MAX ? rows : NO_VALUE;
}

static int block_kib(const MatmulKernel *kernel) {
    return (int)(kernel->block_bytes >> 10);
}

int knob_default(Tier tier, Knob knob) {
    const Setup setup = setup_default(tier);
    const Kernels *kernels = &setup.kernels;
    const bool batches = MIN(kernels->most_int8_rows, kernels->most_fp8_rows) < INT32_MAX;
    const int values[KNOB_COUNT] = {
        [KNOB_BF16_VECTOR_ROWS] = vector_rows(&kernels->matmul_bf16),
        [KNOB_INT8_VECTOR_ROWS] = vector_rows(&kernels->codes_int8),
        [KNOB_INTEGER_ROWS] = most_rows(kernels->most_int8_rows),
        [KNOB_FP8_ROWS] = most_rows(kernels->most_fp8_rows),
        [KNOB_BF16_BLOCK] = block_kib(&kernels->matmul_bf16),
        [KNOB_INT8_BLOCK] = block_kib(&kernels->codes_int8),
        [KNOB_BATCH_BLOCK] = batches ? block_kib(&kernels->codes_bf16) : NO_VALUE,
        [KNOB_ONEDNN] = setup.with_onednn,
        [KNOB_HUGE_PAGES] = setup.huge_pages,
    };
    return values[knob];
}

void knob_set(Setup *setup, Knob knob, int value) {
    Kernels *kernels = &setup->kernels;
    switch (knob) {
    case KNOB_BF16_VECTOR_ROWS:
        kernels->matmul_bf16.vector_rows = kernels->codes_bf16.vector_rows = value;
        break;
    case KNOB_INT8_VECTOR_ROWS:
        kernels->codes_int8.vector_rows = value;
        break;
    case KNOB_INTEGER_ROWS:
        kernels->most_int8_rows = value;
        break;
    case KNOB_FP8_ROWS:
        kernels->most_fp8_rows = value;
        break;
    case KNOB_BF16_BLOCK:
        kernels->matmul_bf16.block_bytes = (size_t)value << 10;
        break;
    case KNOB_INT8_BLOCK:
        kernels->codes_int8.block_bytes = (size_t)value << 10;
        break;
    case KNOB_BATCH_BLOCK:
        kernels->codes_bf16.block_bytes = (size_t)value << 10;
        break;
    case KNOB_ONEDNN:
        setup->with_onednn = value;
        break;
    default:
        setup->huge_pages = value;
    }
}

void knob_write_value(Buffer *out, Knob knob, int value) {
    if (knobs[knob].unit == UNIT_SWITCH)
        buffer_append(out, value ? STR("true") : STR("false"));
    else
        buffer_printf(out, "%d", value);
}
