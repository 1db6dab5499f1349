#include "engine/backend/tier.h"

#include "engine/base/log.h"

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

Status tier_from_flag(const char *isa, Tier *tier, Error *error) {
    Tier cap;
    TRY(tier_parse(isa ? isa : "auto", &cap, error));
    const TierChoice choice = tier_choose(cap);
    if (choice.amx_refused)
        log_warning("Linux refused AMX, so the avx512 kernels run; AMX needs Linux 5.16 or later, "
                    "and a hypervisor or sandbox that allows it");
    else if (choice.tier < cap && isa && strcmp(isa, tier_name(cap)) == 0)
        log_warning("this CPU cannot run --isa %s, so the %s kernels run", isa,
                    tier_name(choice.tier));
    *tier = choice.tier;
    return STATUS_OK;
}

#ifdef HAS_VECTOR_TIERS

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

typedef struct {
    Tier tier; // the first that needs it
    const char *name;
    bool present;
} Feature;

// The first feature that is missing, in the order of the tiers. Its tier is TIER_COUNT if none is.
static Feature missing_feature(void) {
    const Registers basic = cpuid(1, 0), extended = cpuid(7, 0);
    const uint32_t state = has_all(basic.ecx, bit_OSXSAVE) ? saved_state() : 0;
    const Feature features[] = {
        {TIER_AVX2, "AVX2", has_all(basic.ecx, bit_AVX) && has_all(extended.ebx, bit_AVX2)},
        {TIER_AVX2, "FMA and F16C", has_all(basic.ecx, bit_FMA | bit_F16C)},
        {TIER_AVX2, "Linux's support for AVX", has_all(state, STATE_YMM)},
        {TIER_AVX512, "AVX-512",
         has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)},
        {TIER_AVX512, "AVX-512 VNNI", has_all(extended.ecx, bit_AVX512VNNI)},
        {TIER_AVX512, "AVX-512 BF16", has_all(cpuid(7, 1).eax, bit_AVX512BF16)},
        {TIER_AVX512, "Linux's support for AVX-512", has_all(state, STATE_ZMM)},
        {TIER_AMX, "AMX", has_all(extended.edx, CPUID_AMX)},
        {TIER_COUNT, NULL, false},
    };
    const Feature *feature = features;
    while (feature->present)
        feature++;
    return *feature;
}

void tier_explain(Buffer *out) {
    const Feature missing = missing_feature();
    if (missing.name)
        buffer_printf(out, "%s needs %s, which this machine lacks", names[missing.tier],
                      missing.name);
    else
        buffer_append(out, STR("the CPU has all that any tier needs"));
}

TierChoice tier_choose(Tier cap) {
    const Tier best = missing_feature().tier - 1, tier = MIN(cap, best);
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

void tier_explain(Buffer *out) {
    buffer_append(out, STR("the other tiers need an x86-64 CPU"));
}

TierChoice tier_choose(Tier cap) {
    (void)cap;
    return (TierChoice){.tier = TIER_REFERENCE};
}

void tier_kernels(Tier tier, Kernels *kernels) {
    (void)tier;
    kernels_init_reference(kernels);
}

#endif
