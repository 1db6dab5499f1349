#pragma once

#include "engine/kernel/kernel.h"

void matmul_bf16_bf16_amx(const MatmulArgs *args);
// For two panels that are the terms of one: their sums are added, and are one panel's output.
void matmul_bf16_terms_amx(const MatmulArgs *args);
void matmul_bf16_f16_amx(const MatmulArgs *args);
void matmul_int8_codes_amx(const MatmulArgs *args);
void attend_amx(const AttendArgs *args);
void delta_chunked_amx(const DeltaArgs *args);
