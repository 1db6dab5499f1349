#pragma once

#include "engine/kernel/kernel.h"

// AMX takes the same input, and leaves the few-row cases to these kernels.
void pack_row_bf16_avx512(void *packed, const float *row, int columns);
void matmul_bf16_bf16_avx512(const MatmulArgs *args);
void matmul_int8_codes_avx512(const MatmulArgs *args);
