// Measurements of the kernels, which load no weights: `tessera bench kernels` and `tessera tune`.
#pragma once

#include "engine/types/options.h"

typedef struct {
    // Of these, only the model (NULL for the 35B geometry), --isa and the choice of CPUs count.
    const EngineOptions *engine;
    float spell_seconds; // the least length of one timing
    size_t weight_bytes; // for each thread to go round; 0 takes more than any cache holds
    bool as_json;
} MeasureOptions;

// Appends the speed of each tier's kernels. With no `formats`, it takes the usual ones.
Status engine_bench_kernels(const MeasureOptions *options, const char *const *formats,
                            size_t format_count, Buffer *out, Error *error);

// Measures the choices that depend on the machine, saves them at `path`, and appends a report.
Status engine_tune(const MeasureOptions *options, const char *path, Buffer *out, Error *error);
