// The step thread: plan, run the batch, report, and again. It sleeps while there is no job.
#pragma once

#include "engine/generate/job.h"
#include "engine/generate/runtime.h"

typedef struct Generator Generator;

// Borrows the runtime. Ids from `token_count` on are never sampled.
Status generator_start(Runtime *runtime, int token_count, Generator **generator, Error *error);

// Every job must have been released.
void generator_stop(Generator **generator);

// Takes the job. The caller may use it in the calls below, up to generator_release.
void generator_submit(Generator *generator, Job *job);

// False if `timeout_ms` pass first. A report with a finish is the last.
bool generator_next_report(Generator *generator, Job *job, int timeout_ms, Report *report);

// Stops the job within one step, if it is still at work, and frees it.
void generator_release(Generator *generator, Job *job);

EngineStats generator_stats(Generator *generator);
