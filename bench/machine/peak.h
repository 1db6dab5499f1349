// Loops that touch only registers: the ceiling of each tier's arithmetic.
#pragma once

#include "bench/machine/limits.h"
#include "engine/backend/tier.h"

enum {
    PEAK_SUM_LANES = 4 * 16 * 16 // four tiles
};

typedef union {
    float floats[PEAK_SUM_LANES];
    int32_t integers[PEAK_SUM_LANES];
} PeakSums;

// Sums squares of `factor`, which is four bytes of the input's type, for one round or more. Leaves
// its sums at the start of `sums`, and returns how many operations it did.
typedef double PeakLoop(int rounds, uint32_t factor, PeakSums *sums);

// NULL if the tier has no such instruction. The thread must have run the tier's `begin_thread`.
PeakLoop *peak_loop(const Tier *tier, Arithmetic arithmetic);
