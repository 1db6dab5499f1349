// Keeps other threads off the CPUs that compute: one that loses its CPU holds up all the rest at
// the next barrier.
#pragma once

#include "numa/plan.h"

// Confines the calling thread to those of its CPUs that no thread of the plan is pinned to. Does
// nothing if there are none.
void step_aside(const Plan *plan);
