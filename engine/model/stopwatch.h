// One thread's account of forward passes.
#pragma once

#include "engine/base/clock.h"
#include "engine/base/sizes.h"
#include "engine/types/profile.h"

typedef struct {
    _Alignas(CACHE_LINE) double last; // up to when time is accounted for
    PhaseTime phases[PHASE_COUNT];
} Stopwatch;

static inline double stopwatch_lap(Stopwatch *watch) {
    const double before = watch->last;
    watch->last = clock_seconds();
    return watch->last - before;
}

// Each books the time since the last booking. `watch` may be NULL.

static inline void stopwatch_worked(Stopwatch *watch, Phase phase) {
    if (watch)
        watch->phases[phase].work += stopwatch_lap(watch);
}

static inline void stopwatch_waited(Stopwatch *watch, Phase phase) {
    if (watch)
        watch->phases[phase].wait += stopwatch_lap(watch);
}
