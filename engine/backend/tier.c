#include "engine/backend/tier.h"

#include "engine/base/log.h"

#ifdef HAS_VECTOR_TIERS

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    STATE_YMM = 0x6,
    STATE_ZMM = 0xE0,
    STATE_TILES = 0x60000,
    CPUID_AMX = 1 << 22 | 1 << 24 | 1 << 25, // BF16, tiles, int8
    REQUEST_STATE_PERMISSION = 0x1023,       // ARCH_REQ_XCOMP_PERM
    FEATURE_TILE_DATA = 18,
};

typedef struct {
    uint32_t eax, ebx, ecx, edx;
} Registers;

// Zeros for a leaf that the CPU lacks.
static Registers cpuid(uint32_t leaf, uint32_t subleaf) {
    Registers r = {0};
    __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
    return r;
}

static bool has_all(uint32_t bits, uint32_t wanted) {
    return (bits & wanted) == wanted;
}

// The register files that the operating system saves.
static uint32_t saved_state(void) {
    uint32_t low = 0, high;
    if (has_all(cpuid(1, 0).ecx, bit_OSXSAVE))
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static const char *lack_for_avx2(void) {
    const Registers basic = cpuid(1, 0);
    if (!has_all(basic.ecx, bit_AVX) || !has_all(cpuid(7, 0).ebx, bit_AVX2))
        return "AVX2";
    if (!has_all(basic.ecx, bit_FMA | bit_F16C))
        return "FMA and F16C";
    return has_all(saved_state(), STATE_YMM) ? NULL : "Linux's support for AVX";
}

static const char *lack_for_avx512(void) {
    if (!has_all(cpuid(7, 0).ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        return "AVX-512";
    if (!has_all(cpuid(7, 0).ecx, bit_AVX512VNNI))
        return "AVX-512 VNNI";
    if (!has_all(cpuid(7, 1).eax, bit_AVX512BF16))
        return "AVX-512 BF16";
    return has_all(saved_state(), STATE_ZMM) ? NULL : "Linux's support for AVX-512";
}

static const char *lack_for_amx(void) {
    return has_all(cpuid(7, 0).edx, CPUID_AMX) ? NULL : "AMX";
}

static bool request_amx(void) {
    return has_all(saved_state(), STATE_TILES) &&
           syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, FEATURE_TILE_DATA) == 0;
}

#define ON_X86(function) function
#else
#define ON_X86(function) NULL
#endif

const Tier tiers[] = {
    {.name = "reference", .cache_id = 0, .init_kernels = kernels_init_reference, .peak = 1},
    {
        .name = "avx2",
        .cache_id = 1,
        .base = "reference",
        .init_kernels = ON_X86(kernels_init_avx2),
        .find_lack = ON_X86(lack_for_avx2),
        .peak = 32,
    },
    {
        .name = "avx512",
        .cache_id = 2,
        .base = "avx2",
        .init_kernels = ON_X86(kernels_init_avx512),
        .find_lack = ON_X86(lack_for_avx512),
        .has_bf16 = true,
        .peak = 128,
    },
    {
        .name = "amx",
        .cache_id = 3,
        .base = "avx512",
        .init_kernels = ON_X86(kernels_init_amx),
        .find_lack = ON_X86(lack_for_amx),
        .has_bf16 = true,
        .ask_permission = ON_X86(request_amx),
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
    if (!tier->base)
        return NULL;
    const char *missing = missing_feature(tier_named(tier->base));
    return missing ? missing : tier->find_lack ? tier->find_lack() : "an x86-64 CPU";
}

static const Tier *find_best(const Tier *cap, bool may_ask) {
    const Tier *best = tier_named("reference");
    FOR_EACH_TIER (tier)
        if (tier->peak > best->peak && (!cap || tier_includes(cap, tier)) &&
            (may_ask || !tier->ask_permission) && !missing_feature(tier))
            best = tier;
    return best;
}

TierChoice tier_choose(const Tier *cap) {
    const Tier *best = find_best(cap, true);
    if (best->ask_permission && !best->ask_permission())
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
