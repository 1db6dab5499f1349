// The log's periodic line of throughput and load.
#pragma once

#include "engine/engine.h"

// Begin with {.interval = seconds, .since = clock_seconds()}.
typedef struct {
    double interval, since;
    EngineStats before;
    uint64_t generated_before;
} StatsLog;

// Writes the line if it is due, and returns the seconds until the next. `generated` counts tokens
// from the start.
double stats_log_update(StatsLog *log, Engine *engine, uint64_t generated);
