// A model that is ready to run batches: its kernels, threads, weights, caches and workspace.
#pragma once

#include "engine/backend/tier.h"
#include "engine/generate/capacity.h"
#include "engine/load/config.h"
#include "engine/model/forward.h"

// A zeroed Runtime is empty. It must not move once it is prepared.
typedef struct {
    char *folder;
    ModelConfig config;
    GenerationConfig generation;
    bool dummy, exact, use_onednn; // --load-format dummy, --dtype float32, --prefill-gemm onednn
    Tier tier;
    Kernels kernels;

    Pool *pool;
    Model *model;
    Capacity capacity;
    Cache cache;
    Workspace workspace;
} Runtime;

// Checks the options, and fetches and reads the small files: all that can fail before the weights
// are downloaded.
Status runtime_prepare(Runtime *runtime, const EngineOptions *options, Error *error);

// Fetches and loads the weights. With NULL `shape`, the threads follow the machine and the options.
Status runtime_load(Runtime *runtime, const EngineOptions *options, const PoolShape *shape,
                    Error *error);

// Also after a failure.
void runtime_close(Runtime *runtime);

void runtime_step(Runtime *runtime, const Batch *batch);
