// The sets of kernels, and which of them this machine can run.
#pragma once

#include "engine/base/str.h"
#include "engine/kernel/kernel.h"

typedef struct Tier {
    const char *name;  // in --isa and in tuning profiles, so it never changes
    uint64_t cache_id; // keys the prefixes on disk: it never changes, and no other tier has it
    const char *base;  // whose kernels it overrides, and whose needs it shares; NULL if portable
    void (*init_kernels)(Kernels *kernels);
    const char *(*find_lack)(void); // names the first feature that it needs and the CPU lacks
    bool (*ask_permission)(void);   // of Linux, if it takes that
    bool has_bf16;
    int peak; // int8 multiply-adds in a cycle, roughly: of those that can run, the highest does
} Tier;

// In no order. It ends with one that has no name.
extern const Tier tiers[];

#define FOR_EACH_TIER(tier) for (const Tier *(tier) = tiers; (tier)->name; (tier)++)

// NULL if there is none, or no name.
const Tier *tier_named(const char *name);

// Whether `tier` is `base`, or builds on it.
bool tier_includes(const Tier *tier, const Tier *base);

typedef struct {
    const Tier *tier;
    bool amx_refused; // a better one would run, but for Linux
} TierChoice;

// The best that can run here, of those that `cap` includes, or of all if that is NULL. Asks Linux
// for AMX if it comes to that.
TierChoice tier_choose(const Tier *cap);

// The same, with a warning if the choice is not the one that the user would expect.
const Tier *tier_choose_aloud(const Tier *cap);

bool tier_can_run(const Tier *tier);

// Appends why the CPU can run no better tier than it does, by naming the first feature that the
// next one lacks. It says nothing of Linux's permission for AMX.
void tier_explain(Buffer *out);

// Any tier's table may be filled and read. Only one that can run may be called.
void tier_kernels(const Tier *tier, Kernels *kernels);
