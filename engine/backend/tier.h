// Which instruction sets this machine can run, and their kernels.
#pragma once

#include "engine/base/str.h"
#include "engine/kernel/kernel.h"

// Each tier needs all that the ones before it need.
typedef enum {
    TIER_REFERENCE,
    TIER_AVX2,   // with FMA and F16C
    TIER_AVX512, // F, BW, DQ, VL, VNNI and BF16
    TIER_AMX,    // tiles, BF16 and int8, with Linux's permission
    TIER_COUNT,
} Tier;

const char *tier_name(Tier tier);

// "auto" is the highest tier.
Status tier_parse(const char *name, Tier *tier, Error *error);

typedef struct {
    Tier tier;
    bool amx_refused; // the CPU has AMX and `cap` allows it, but Linux does not
} TierChoice;

// The highest tier, up to `cap`, that can run here. Asks Linux for AMX if it comes to that.
TierChoice tier_choose(Tier cap);

// The same for the value of --isa, which may be NULL. Warns if that cannot be had.
Status tier_from_flag(const char *isa, Tier *tier, Error *error);

// Appends why the CPU can run no higher tier than it does, by naming the first feature that it
// lacks. It says nothing of Linux's permission for AMX.
void tier_explain(Buffer *out);

// `tier` is no higher than one that tier_choose gave.
void tier_kernels(Tier tier, Kernels *kernels);
