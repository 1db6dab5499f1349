// Panels of random codes, in layouts that between them have every kind of code, scale and offset.
#pragma once

#include "engine/base/random.h"
#include "engine/kernel/layout.h"

extern const Layout sample_layouts[31];

// The weights are mostly below 1 in size. If `values` is not NULL, it gets them as
// [panels * 16][columns], worked out from the numbers before they were packed. The test frees the
// result.
void *random_panels(const Layout *layout, int panels, int columns, Random *random, double *values);
