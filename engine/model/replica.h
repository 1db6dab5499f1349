// One copy of a model, with all that it needs to run batches.
#pragma once

#include "engine/cache/cache.h"
#include "engine/model/workspace.h"

typedef struct {
    Model *model;
    const Kernels *kernels;
    Pool *pool;
    Cache *caches;         // [parts]
    Workspace *workspaces; // [parts]
} Replica;

// Takes the model. Sizes the caches and workspaces, and takes none of their memory.
void replica_describe(Replica *replica, Model *model, const Kernels *kernels, KvType kv_type,
                      int max_rows);
Status replica_map(Replica *replica, int page_count, int slot_count, Error *error);
void replica_free(Replica *replica);

// The forward pass, in one parallel region. It extends each segment's KV and state, and hands the
// scored rows' logits to the batch's reader.
void replica_forward(const Replica *replica, const Batch *batch);

// A pass over more than FEW_ROWS rows may be run a few blocks at a time. For each layer, they
// are the pieces of its mixer, of PIECE_ROWS rows but for a longer last one, and then its FFN,
// whose experts need all the rows at once. Pieces that are run together are one. A pipeline's
// stages go through their blocks side by side, once for each tick. After these, the head has a
// block for each HEAD_ROWS scored rows.
int replica_layer_blocks(const Replica *replica, int rows);
int replica_mixer_pieces(const Replica *replica, int rows);

// Chooses the residual stream for what runs next. Other sequences' passes may come between a pass's
// blocks, if they use other streams.
void replica_select(const Replica *replica, int stream);

// The layers of the longest stage of a pipeline, or of the whole model.
int replica_stage_layers(const Replica *replica);

// How many pieces a pipeline cuts a batch into, so that its sockets work at the same time.
int replica_micro_batches(const Replica *replica, int rows);
