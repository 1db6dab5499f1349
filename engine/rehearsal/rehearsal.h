// A rehearsal's insides, for its tests.
#pragma once

#include "engine/generate/runtime.h"
#include "engine/rehearsal.h"
#include "engine/rehearsal/counting.h"

struct Rehearsal {
    Runtime runtime;
    SimulatorSettings settings;
    WarmTimings *timings; // NULL if the costs are the stated ones
    Buffer assumptions;
};
