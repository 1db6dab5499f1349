// tessera plan
#include "server/cli/commands.h"

Status run_plan(const Options *options, Error *error) {
    if (!options->engine.model)
        return FAIL(error, STATUS_INVALID,
                    "no model was named; give a Hub id, or a folder with a config.json");
    Buffer report = {0};
    const Status status = engine_plan(&options->engine, options->json, &report, error);
    return command_finish(status, &report, error);
}
