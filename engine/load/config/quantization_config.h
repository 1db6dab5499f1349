// Reads a checkpoint's quantization config.
#pragma once

#include "engine/base/json.h"
#include "engine/base/status.h"
#include "engine/load/format/scheme.h"

// Refuses a method, version or transform that is not implemented. `overrides` is as for
// config_read.
Status scheme_read(const char *model, const Json *overrides, Scheme *scheme, Error *error);
