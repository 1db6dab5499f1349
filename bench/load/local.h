// Runs a trial on the engine in this process, through its scheduler and its sampler.
#pragma once

#include "bench/load/trial.h"

Status local_run(Engine *engine, Trial *trial, Error *error);
