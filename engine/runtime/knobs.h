// The choices that depend on the machine, and where each one takes effect.
#pragma once

#include "engine/backend/tier.h"

typedef enum {
    KNOB_BF16_VECTOR_ROWS,
    KNOB_INT8_VECTOR_ROWS,
    KNOB_INTEGER_ROWS,
    KNOB_FP8_ROWS,
    KNOB_BYTE_ROWS,
    KNOB_FLOAT_ROWS,
    KNOB_BF16_BLOCK,
    KNOB_INT8_BLOCK,
    KNOB_BATCH_BLOCK,
    KNOB_INT16_BLOCK,
    KNOB_PREFETCH,
    KNOB_ONEDNN,
    KNOB_HUGE_PAGES,
    KNOB_COUNT,
} Knob;

typedef enum {
    UNIT_ROWS,  // up to which the first of two kernels runs
    UNIT_KIB,   // of a block of input
    UNIT_AHEAD, // bytes
    UNIT_SWITCH,
} KnobUnit;

typedef struct {
    const char *name; // users have stored it, so it never changes
    KnobUnit unit;
    int least, most; // the engine is right at any value between them
    size_t offset;   // in a Setup, of the int or bool that it sets; UNIT_KIB sets `block_bytes`
    size_t kernel;   // the same of its MatmulKernel, or 0
} KnobFacts;

extern const KnobFacts knobs[KNOB_COUNT];

enum {
    NO_VALUE = -1
};

// All that knobs change.
typedef struct {
    bool with_onednn, huge_pages;
    Kernels kernels;
} Setup;

Setup setup_default(const Tier *tier);

// The kernel that the knob is a field of, or NULL.
MatmulKernel *knob_kernel(Setup *setup, Knob knob);

// NO_VALUE if the tier has no such choice.
int knob_default(const Tier *tier, Knob knob);

void knob_set(Setup *setup, Knob knob, int value);

// As JSON.
void knob_write_value(Buffer *out, Knob knob, int value);
