// What the files that implement generator.h share.
#pragma once

#include "engine/generate/disk_connector.h"
#include "engine/generate/drafter.h"
#include "engine/generate/generator.h"
#include "engine/generate/job_batch.h"
#include "engine/generate/profiler.h"
#include "engine/generate/route_counter.h"
#include "engine/model/residency.h"
#include "engine/schedule/pacer.h"

struct Generator {
    Runtime *runtime;
    const Replica *replica;
    bool by_priority;
    pthread_t thread;
    DiskConnector connector;
    Drafter drafter;

    pthread_mutex_t lock; // over what follows, and the part of each job that says so
    pthread_cond_t work;
    Scheduler scheduler;
    Encoder encoder;
    bool stopping;
    uint64_t steps[STEP_SIZE_CLASSES], step_tokens, prompt_tokens_computed;
    double step_seconds, serial_seconds;
    Profiler *profiler;          // NULL until it is asked for
    RouteCounter *route_counter; // likewise

    // The steps in flight. Only the step thread and its pool touch these.
    Pacer pacer;
    JobBatch batches[MAX_PASSES]; // of the pacer's passes
    BatchSampler batch_sampler;
    Growth growth;
    Job **unmasked; // [slots]: stay in flight after the step, for their next masks
    int unmasked_count;
    StepTimes times; // of the last turn
};

// The step thread of a Generator. It returns once that is `stopping`.
void *generator_run_steps(void *context);

// Under the lock, for a job that is to get no more tokens.
void generator_remove(Generator *generator, Job *job);
