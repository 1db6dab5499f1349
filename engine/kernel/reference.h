// The portable kernels: plain loops that define what every other tier must compute.
#pragma once

#include "engine/kernel/kernel.h"

void matmul_init_reference(Kernels *kernels);
void codes_init_reference(Kernels *kernels);
void mixers_init_reference(Kernels *kernels);

// Applies the epilogue to one row's sums for one panel.
void finish_row_reference(const MatmulArgs *args, int row, int panel, const float sums[PANEL_ROWS]);
