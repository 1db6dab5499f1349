// Checks EngineOptions, as far as that needs neither the machine nor the model.
#pragma once

#include "engine/model/precision.h"
#include "engine/types/options.h"

Status engine_options_check(const EngineOptions *options, Precision *precision, Error *error);

static inline bool option_is(const char *value, const char *choice) {
    return value && strcmp(value, choice) == 0;
}
