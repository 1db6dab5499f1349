#include "engine/backend/tier.h"

static const char *const names[TIER_COUNT] = {"reference", "avx2", "avx512", "amx"};

const char *tier_name(Tier tier) {
    return names[tier];
}

Status tier_parse(const char *name, Tier *tier, Error *error) {
    for (*tier = TIER_REFERENCE; *tier < TIER_COUNT; (*tier)++)
        if (strcmp(name, names[*tier]) == 0)
            return STATUS_OK;
    *tier = TIER_COUNT - 1;
    if (strcmp(name, "auto") == 0)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "--isa %.40s is unknown; use auto, reference, avx2, avx512 or amx", name);
}

#ifdef __x86_64__

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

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
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

enum {
    STATE_YMM = 0x6,
    STATE_ZMM = 0xE0,
    STATE_TILES = 0x60000,
    CPUID_AMX = 1 << 22 | 1 << 24 | 1 << 25, // BF16, tiles, int8
    REQUEST_STATE_PERMISSION = 0x1023,       // ARCH_REQ_XCOMP_PERM
    FEATURE_TILE_DATA = 18,
};

static Tier cpu_tier(void) {
    const Registers features = cpuid(7, 0);
    if (!has_all(cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
        !has_all(features.ebx, bit_AVX2) || !has_all(saved_state(), STATE_YMM))
        return TIER_REFERENCE;
    if (!has_all(features.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) ||
        !has_all(features.ecx, bit_AVX512VNNI) || !has_all(cpuid(7, 1).eax, bit_AVX512BF16) ||
        !has_all(saved_state(), STATE_ZMM))
        return TIER_AVX2;
    return has_all(features.edx, CPUID_AMX) ? TIER_AMX : TIER_AVX512;
}

TierChoice tier_choose(Tier cap) {
    const Tier best = cpu_tier(), tier = MIN(cap, best);
    if (tier == TIER_AMX &&
        (!has_all(saved_state(), STATE_TILES) ||
         syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, FEATURE_TILE_DATA) != 0))
        return (TierChoice){.tier = TIER_AVX512, .amx_refused = true};
    return (TierChoice){.tier = tier};
}

void tier_kernels(Tier tier, Kernels *kernels) {
    kernels_init_reference(kernels);
    if (tier >= TIER_AVX2)
        kernels_init_avx2(kernels);
    if (tier >= TIER_AVX512)
        kernels_init_avx512(kernels);
    if (tier >= TIER_AMX)
        kernels_init_amx(kernels);
}

#else

TierChoice tier_choose(Tier cap) {
    (void)cap;
    return (TierChoice){.tier = TIER_REFERENCE};
}

void tier_kernels(Tier tier, Kernels *kernels) {
    (void)tier;
    kernels_init_reference(kernels);
}

#endif
