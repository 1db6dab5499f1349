#pragma once

#include "engine/kernel/kernel.h"

extern const MatmulKernel matmul_int16_avx2;
