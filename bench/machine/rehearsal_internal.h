// A rehearsal's insides, for its tests.
#pragma once

#include "bench/machine/rehearsal.h"
#include "engine/counting/counting.h"
#include "engine/runtime/runtime.h"

struct Rehearsal {
    Runtime runtime;
    SimulatorSettings settings;
    WarmTimings *timings; // NULL if the costs are the stated ones
    Buffer assumptions;
};
