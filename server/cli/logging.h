// Sets up the log of `tessera serve` from its flags and variables.
#pragma once

#include "server/cli/options.h"

// Completes `options`. Whatever fails, the format is set first, so that the error is in it.
Status logging_configure(Options *options, Error *error);
