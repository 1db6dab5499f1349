// What the CPU can execute.
#pragma once

#include <stdbool.h>

typedef enum {
    CPU_ANY,
    CPU_AVX2,
    CPU_FMA_F16C,
    CPU_YMM_SAVED,
    CPU_AVX512, // F, BW, DQ and VL
    CPU_AVX512_VNNI,
    CPU_AVX512_BF16,
    CPU_ZMM_SAVED,
    CPU_AMX, // tiles, BF16 and int8
    CPU_FEATURE_COUNT,
} CpuFeature;

// NULL if the machine has the feature, and otherwise its name. A build without the vector kernels
// finds none.
const char *cpu_lacks(CpuFeature feature);

// Asks Linux to let this process use AMX, which the CPU must have.
bool cpu_request_amx(void);
