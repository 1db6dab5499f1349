#pragma once

#include "engine/kernel/kernel.h"

void matmul_int8_codes_avx2(const MatmulArgs *args);

extern const MatmulKernel matmul_int16_avx2;
