// How far the weights are loaded: a bar if standard error is a terminal, and else a few lines.
#pragma once

#include "engine/types/options.h"

typedef struct {
    const EngineOptions *options; // its on_progress is told too
    const char *work;
    double gibibytes;
    double started, shown; // on clock_seconds()
    double share_shown;
} LoadProgress;

LoadProgress load_progress_start(const EngineOptions *options, size_t bytes, bool quantizes);

// It fits LoadOptions.on_progress, with a LoadProgress.
// The next line of the log takes the bar's place.
void load_progress_update(void *context, double share);
