// tessera tune, and tessera bench kernels
#include "bench/kernels/tune.h"

#include <stdlib.h>

#include "engine/runtime/tuning_path.h"
#include "server/cli/commands.h"

static MeasureOptions measure_options(const Options *options) {
    return (MeasureOptions){&options->engine, options->spell_seconds, options->weight_bytes,
                            options->json};
}

Status run_bench_kernels(const Options *options, Error *error) {
    const MeasureOptions measure = measure_options(options);
    Buffer report = {0};
    const Status status = engine_bench_kernels(&measure, options->formats.items,
                                               options->formats.count, &report, error);
    return command_finish(status, &report, error);
}

Status run_tune(const Options *options, Error *error) {
    char *usual = tuning_default_path();
    if (!options->tuning_output && !usual)
        return FAIL(error, STATUS_INVALID,
                    "TESSERA_TUNING is none, so the profile has no place; give --output");
    const MeasureOptions measure = measure_options(options);
    Buffer report = {0};
    const Status status = engine_tune(
        &measure, options->tuning_output ? options->tuning_output : usual, &report, error);
    free(usual);
    return command_finish(status, &report, error);
}
