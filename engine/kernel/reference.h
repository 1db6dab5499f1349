// The portable kernels: plain loops that define what every other tier must compute.
#pragma once

#include "engine/kernel/kernel.h"

void matmul_init_reference(Kernels *kernels);
void mixers_init_reference(Kernels *kernels);
