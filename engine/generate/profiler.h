// Adds up the stopwatches of one replica's threads.
#pragma once

#include "engine/model/replica.h"

typedef struct {
    const Pool *pool;
    Stopwatch *watches; // [threads]
    EngineProfile sums;
} Profiler;

Profiler *profiler_create(const Pool *pool);
void profiler_destroy(Profiler **profiler);

// Readies the stopwatches for a forward pass that begins at `start`, and returns them.
Stopwatch *profiler_begin_pass(Profiler *profiler, double start);

// By clock_seconds().
typedef struct {
    double start, forward_start, forward_end, end;
} StepTimes;

void profiler_add_step(Profiler *profiler, const Batch *batch, const StepTimes *times);

// Moves all that was added since the last call to `sum`.
void profiler_take(Profiler *profiler, EngineProfile *sum);
