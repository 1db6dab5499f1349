// One replica's step thread, with its scheduler and its caches.
#pragma once

#include "engine/cache/disk.h"
#include "engine/generate/job.h"
#include "engine/runtime/runtime.h"

typedef struct Generator Generator;

typedef struct {
    int token_count;   // ids from here on are never sampled
    int longest_chunk; // of one prompt in a step; 0 leaves that to the step's budget
    double gap;        // between a reply's tokens, in seconds; see pacer_init
    bool by_priority;  // or else jobs are served as they come
    Token turn_start;  // see SchedulerOptions
    int seam;
    Disk *disk; // borrowed; it may be NULL
    Speculation speculation;
} GeneratorOptions;

// Borrows the runtime, and runs one of its replicas.
Status generator_start(Runtime *runtime, int replica, GeneratorOptions options,
                       Generator **generator, Error *error);

// Every job must have been released.
void generator_stop(Generator **generator);

// Takes the job. The caller may use it in the calls below, up to generator_release.
void generator_submit(Generator *generator, Job *job);

// False if `timeout_ms` pass first. A report with a finish is the last.
bool generator_next_report(Generator *generator, Job *job, int timeout_ms, Report *report);

// Stops the job at its step's next pause, if it is still at work, and frees it.
void generator_release(Generator *generator, Job *job);

double generator_start_time(Generator *generator, const Job *job);
PromptProgress generator_progress(Generator *generator, const Job *job);
Waits generator_waits(Generator *generator, const Job *job);

// Returns once nothing that the caches held is on its way to the disk tier.
void generator_reset_caches(Generator *generator);

// The work that the replica would have with this job too, for each of its threads.
double generator_load(Generator *generator, const Job *job);

void generator_add_stats(Generator *generator, EngineStats *sum);

// As engine_list_running, but the ids are the replica's own.
int generator_list_running(Generator *generator, RunningRequest *requests);

// Each adds to `sum`; see engine_take_profile and engine_take_routing.
void generator_take_routing(Generator *generator, EngineRouting *sum);
void generator_take_profile(Generator *generator, EngineProfile *sum);
