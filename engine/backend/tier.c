#include "engine/backend/tier.h"

#include "engine/base/log.h"

#ifdef HAS_VECTOR_TIERS
#define ON_X86(function) function
#else
#define ON_X86(function) NULL
#endif

const Tier tiers[] = {
    {
        .name = "reference",
        .cache_id = 0,
        .init_kernels = kernels_init_reference,
        .peak = 1,
    },
    {
        .name = "avx2",
        .cache_id = 1,
        .base = "reference",
        .init_kernels = ON_X86(kernels_init_avx2),
        .needs = {CPU_AVX2, CPU_FMA_F16C, CPU_YMM_SAVED},
        .peak = 32,
    },
    {
        .name = "avx512",
        .cache_id = 2,
        .base = "avx2",
        .init_kernels = ON_X86(kernels_init_avx512),
        .needs = {CPU_AVX512, CPU_AVX512_VNNI, CPU_AVX512_BF16, CPU_ZMM_SAVED},
        .has_bf16 = true,
        .peak = 128,
    },
    {
        .name = "amx",
        .cache_id = 3,
        .base = "avx512",
        .init_kernels = ON_X86(kernels_init_amx),
        .needs = {CPU_AMX},
        .has_bf16 = true,
        .has_amx = true,
        .peak = 1024,
    },
    {0},
};

const Tier *tier_named(const char *name) {
    FOR_EACH_TIER (tier)
        if (name && strcmp(name, tier->name) == 0)
            return tier;
    return NULL;
}

bool tier_includes(const Tier *tier, const Tier *base) {
    return tier && (tier == base || tier_includes(tier_named(tier->base), base));
}

// The name of the first that the CPU lacks, or NULL.
static const char *missing_feature(const Tier *tier) {
    const char *missing = tier->base ? missing_feature(tier_named(tier->base)) : NULL;
    for (size_t i = 0; i < COUNT_OF(tier->needs) && !missing; i++)
        missing = cpu_lacks(tier->needs[i]);
    return missing;
}

static const Tier *find_best(const Tier *cap, bool with_amx) {
    const Tier *best = tier_named("reference");
    FOR_EACH_TIER (tier)
        if (tier->peak > best->peak && (!cap || tier_includes(cap, tier)) &&
            (with_amx || !tier->has_amx) && !missing_feature(tier))
            best = tier;
    return best;
}

TierChoice tier_choose(const Tier *cap) {
    const Tier *best = find_best(cap, true);
    if (best->has_amx && !cpu_request_amx())
        return (TierChoice){find_best(cap, false), .amx_refused = true};
    return (TierChoice){.tier = best};
}

const Tier *tier_choose_aloud(const Tier *cap) {
    const TierChoice choice = tier_choose(cap);
    if (choice.amx_refused)
        log_warning("Linux refused AMX, so the %s kernels run; AMX needs Linux 5.16 or later, and "
                    "a hypervisor or sandbox that allows it",
                    choice.tier->name);
    else if (cap && choice.tier != cap)
        log_warning("this CPU cannot run --isa %s, so the %s kernels run", cap->name,
                    choice.tier->name);
    return choice.tier;
}

bool tier_can_run(const Tier *tier) {
    return tier_choose(tier).tier == tier;
}

void tier_explain(Buffer *out) {
    const Tier *best = find_best(NULL, true), *next = NULL;
    FOR_EACH_TIER (tier)
        if (tier->peak > best->peak && (!next || tier->peak < next->peak))
            next = tier;
    if (next)
        buffer_printf(out, "%s needs %s, which this machine lacks", next->name,
                      missing_feature(next));
    else
        buffer_append(out, STR("the CPU has all that any tier needs"));
}

void tier_kernels(const Tier *tier, Kernels *kernels) {
    if (tier->base)
        tier_kernels(tier_named(tier->base), kernels);
    if (tier->init_kernels)
        tier->init_kernels(kernels);
}
