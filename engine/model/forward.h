// The forward pass: one parallel region, from tokens to logits.
#pragma once

#include "engine/cache/cache.h"
#include "engine/model/batch.h"
#include "engine/model/workspace.h"

typedef struct {
    const Model *model;
    const Kernels *kernels;
    const Cache *cache;
    const Workspace *workspace;
    Pool *pool;
} Forward;

// Extends each segment's KV and state, and hands the scored rows' logits to the batch's reader.
void forward_run(const Forward *forward, const Batch *batch);
