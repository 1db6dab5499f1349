// Loops that touch only registers: the ceiling of each tier's arithmetic.
#pragma once

#include "engine/backend/tier.h"
#include "engine/measure.h"

// Runs for some tens of microseconds, and returns how many operations it did.
typedef double PeakLoop(void);

// NULL if the tier has no such instruction. The thread must have run the tier's `begin_thread`.
PeakLoop *peak_loop(Tier tier, Arithmetic arithmetic);
