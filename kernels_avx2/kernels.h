#pragma once

#include "engine/kernel/kernel.h"

void matmul_int8_codes_avx2(const MatmulArgs *args);
