// The emulator that tests this tier reads the signed bytes of TILE_DOT_INT8 as unsigned. These mend
// its products, so that it can run the kernel that CPUs run. No CPU needs them.
#pragma once

#include "kernels_simd/panel_reader.h"

// Tries a product, once for each thread. The tiles have a shape, and lose what they hold.
bool tiles_ignore_signs(void);

// Corrects one row of a product of `depth` inputs by [depth / 4] lines of levels.
void restore_signs(Bytes *dots, const int8_t *input, const char *levels, int depth);
