// tessera plan
#include <stdio.h>

#include "server/cli/commands.h"

Status run_plan(const Options *options, Error *error) {
    if (!options->engine.model)
        return FAIL(error, STATUS_INVALID,
                    "no model was named; give a Hub id, or a folder with a config.json");
    Buffer report = {0};
    Status status = engine_plan(&options->engine, options->json, &report, error);
    if (status == STATUS_OK && (fputs(report.data, stdout) == EOF || fflush(stdout) != 0))
        status = FAIL(error, STATUS_IO, "cannot write the plan; check where the output goes");
    buffer_free(&report);
    return status;
}
