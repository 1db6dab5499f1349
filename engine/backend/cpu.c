#include "engine/backend/cpu.h"

#include <stddef.h>
#include <stdint.h>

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

const char *cpu_lacks(CpuFeature feature) {
    const Registers basic = cpuid(1, 0), extended = cpuid(7, 0);
    const uint32_t state = saved_state();
    const struct {
        const char *name;
        bool is_present;
    } features[CPU_FEATURE_COUNT] = {
        [CPU_AVX2] = {"AVX2", has_all(basic.ecx, bit_AVX) && has_all(extended.ebx, bit_AVX2)},
        [CPU_FMA_F16C] = {"FMA and F16C", has_all(basic.ecx, bit_FMA | bit_F16C)},
        [CPU_YMM_SAVED] = {"Linux's support for AVX", has_all(state, STATE_YMM)},
        [CPU_AVX512] = {"AVX-512", has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ |
                                                             bit_AVX512VL)},
        [CPU_AVX512_VNNI] = {"AVX-512 VNNI", has_all(extended.ecx, bit_AVX512VNNI)},
        [CPU_AVX512_BF16] = {"AVX-512 BF16", has_all(cpuid(7, 1).eax, bit_AVX512BF16)},
        [CPU_ZMM_SAVED] = {"Linux's support for AVX-512", has_all(state, STATE_ZMM)},
        [CPU_AMX] = {"AMX", has_all(extended.edx, CPUID_AMX)},
    };
    return features[feature].is_present ? NULL : features[feature].name;
}

bool cpu_request_amx(void) {
    return has_all(saved_state(), STATE_TILES) &&
           syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, FEATURE_TILE_DATA) == 0;
}

#else

const char *cpu_lacks(CpuFeature feature) {
    return feature == CPU_ANY ? NULL : "an x86-64 CPU";
}

bool cpu_request_amx(void) {
    return false;
}

#endif
