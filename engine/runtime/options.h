// What follows from several options together.
#pragma once

#include "engine/model/precision.h"
#include "engine/types/options.h"

// Refuses options that contradict one another.
Status engine_options_check(const EngineOptions *options, Error *error);

Precision engine_options_precision(const EngineOptions *options);
