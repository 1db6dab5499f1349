// The command line that the benchmarks of a whole model share.
#pragma once

#include "engine/runtime/runtime.h"

// Reads the model and the engine's flags, and the benchmark's own `--own_name N` into `own`, which
// holds its default. False after it has printed the usage.
bool bench_parse_flags(int argc, char **argv, const char *own_name, int *own,
                       EngineOptions *options);

// False after it has logged the error. The caller closes the runtime either way.
bool bench_load(Runtime *runtime, const EngineOptions *options);
