// tessera plan, tessera tune, and tessera bench kernels
#include "bench/kernels/tune.h"
#include "engine/base/memory.h"
#include "engine/runtime/tuning.h"
#include "server/cli/commands.h"

Status report_plan(const Options *options, Buffer *out, Error *error) {
    if (!options->engine.model)
        return FAIL(error, STATUS_INVALID,
                    "no model was named; give a Hub id, or a folder with a config.json");
    return engine_plan(&options->engine, options->json, out, error);
}

static MeasureOptions measure_options(const Options *options) {
    return (MeasureOptions){&options->engine, options->spell_seconds, options->weight_bytes,
                            options->json};
}

Status report_kernels(const Options *options, Buffer *out, Error *error) {
    const MeasureOptions measure = measure_options(options);
    return engine_bench_kernels(&measure, options->formats.items, options->formats.count, out,
                                error);
}

Status report_tuning(const Options *options, Buffer *out, Error *error) {
    AUTO_FREE char *usual = tuning_default_path();
    if (!options->tuning_output && !usual)
        return FAIL(error, STATUS_INVALID,
                    "TESSERA_TUNING is none, so the profile has no place; give --output");
    const MeasureOptions measure = measure_options(options);
    return engine_tune(&measure, options->tuning_output ? options->tuning_output : usual, out,
                       error);
}
