// One copy of a model, with all that it needs to run batches.
#pragma once

#include "engine/cache/cache.h"
#include "engine/model/workspace.h"
#include "numa/exchange.h"

typedef struct {
    Model *model;
    const Kernels *kernels;
    Pool *pool;
    Cache *caches;         // [parts]
    Workspace *workspaces; // [parts]
    Exchange exchange;
} Replica;

// Takes the model. Sizes the caches and workspaces, and takes none of their memory.
void replica_describe(Replica *replica, Model *model, const Kernels *kernels, KvType kv_type,
                      int max_rows);
Status replica_map(Replica *replica, int page_count, int slot_count, Error *error);
void replica_free(Replica *replica);

// The forward pass, in one parallel region. It extends each segment's KV and state, and hands the
// scored rows' logits to the batch's reader.
void replica_forward(const Replica *replica, const Batch *batch);

// How many pieces a pipeline cuts a batch into, so that its sockets work at the same time.
int replica_micro_batches(const Replica *replica, int rows);
