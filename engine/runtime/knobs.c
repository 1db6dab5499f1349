#include "engine/runtime/knobs.h"

#define AT(member) offsetof(Setup, member)
#define OF(matmul) .kernel = AT(kernels.matmul)
#define ROWS(member) UNIT_ROWS, 0, 1 << 15, .offset = AT(kernels.member) // a step has no more
#define SWITCH(member) UNIT_SWITCH, false, true, .offset = AT(member)

// multiply.c keeps a block within its scratch space.
#define KIB(matmul) UNIT_KIB, 1, 1 << 16, OF(matmul)

const KnobFacts knobs[KNOB_COUNT] = {
    [KNOB_BF16_VECTOR_ROWS] = {"bf16_rows_without_tiles", ROWS(matmul_bf16.vector_rows),
                               OF(matmul_bf16)},
    [KNOB_INT8_VECTOR_ROWS] = {"int8_rows_without_tiles", ROWS(codes_int8.vector_rows),
                               OF(codes_int8)},
    [KNOB_INTEGER_ROWS] = {"integer_rows_without_batch_kernel", ROWS(most_int8_rows)},
    [KNOB_FP8_ROWS] = {"fp8_rows_without_batch_kernel", ROWS(most_fp8_rows)},
    [KNOB_BYTE_ROWS] = {"byte_rows_without_int16", ROWS(most_byte_rows)},
    [KNOB_FLOAT_ROWS] = {"float_rows_without_int16", ROWS(most_float_rows)},
    [KNOB_BF16_BLOCK] = {"bf16_block_kib", KIB(matmul_bf16)},
    [KNOB_INT8_BLOCK] = {"int8_block_kib", KIB(codes_int8)},
    [KNOB_BATCH_BLOCK] = {"batch_block_kib", KIB(codes_bf16)},
    [KNOB_INT16_BLOCK] = {"int16_block_kib", KIB(matmul_int16)},
    [KNOB_PREFETCH] = {"int8_prefetch_bytes", UNIT_AHEAD, 0, 16384,
                       AT(kernels.codes_int8.prefetch_bytes), OF(codes_int8)},
    [KNOB_ONEDNN] = {"prefill_with_onednn", SWITCH(with_onednn)},
    [KNOB_HUGE_PAGES] = {"huge_pages", SWITCH(huge_pages)},
};

Setup setup_default(const Tier *tier) {
    Setup setup = {.huge_pages = true};
    tier_kernels(tier, &setup.kernels);
    return setup;
}

MatmulKernel *knob_kernel(Setup *setup, Knob knob) {
    return knobs[knob].kernel ? (MatmulKernel *)((char *)setup + knobs[knob].kernel) : NULL;
}

static void *member_of(Setup *setup, Knob knob) {
    return (char *)setup + knobs[knob].offset;
}

// A threshold of none or of all the rows means that the tier has only one of the two kernels.
int knob_default(const Tier *tier, Knob knob) {
    Setup setup = setup_default(tier);
    if (knobs[knob].unit == UNIT_SWITCH)
        return *(bool *)member_of(&setup, knob);
    if (knob == KNOB_PREFETCH)
        return tier->base ? *(int *)member_of(&setup, knob) : NO_VALUE;
    if (!setup.kernels.matmul_int16.multiply &&
        (knob == KNOB_FLOAT_ROWS || knob == KNOB_INT16_BLOCK))
        return NO_VALUE;
    const int value = knobs[knob].unit == UNIT_ROWS
                          ? *(int *)member_of(&setup, knob)
                          : (int)(knob_kernel(&setup, knob)->block_bytes >> 10);
    return value > 0 && value < INT32_MAX ? value : NO_VALUE;
}

void knob_set(Setup *setup, Knob knob, int value) {
    if (knobs[knob].unit == UNIT_SWITCH)
        *(bool *)member_of(setup, knob) = value;
    else if (knobs[knob].unit == UNIT_KIB)
        knob_kernel(setup, knob)->block_bytes = (size_t)value << 10;
    else
        *(int *)member_of(setup, knob) = value;
    if (knob == KNOB_BF16_VECTOR_ROWS) // decoded weights go through the same kernel
        setup->kernels.codes_bf16.vector_rows = value;
    if (knob == KNOB_BATCH_BLOCK)
        setup->kernels.matmul_f16.block_bytes = setup->kernels.codes_bf16.block_bytes;
    if (knob == KNOB_PREFETCH)
        setup->kernels.codes_int16.prefetch_bytes = value;
}

void knob_write_value(Buffer *out, Knob knob, int value) {
    if (knobs[knob].unit == UNIT_SWITCH)
        buffer_append(out, value ? STR("true") : STR("false"));
    else
        buffer_printf(out, "%d", value);
}
