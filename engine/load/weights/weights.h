// Gives matrices their shards, and fills them.
#pragma once

#include "engine/base/background.h"
#include "engine/load/weights/sources.h"

// Picks each matrix's kernel, and deals its panels to its teams. No memory is taken yet, but the
// models' regions now tell how much will be.
void weights_place(const Sources *sources, const Kernels *kernels, bool exact);

// Maps the regions of `models`, which are all that `sources` names, and points the shards at them.
Status weights_map(const Sources *sources, Model *const *models, int model_count, Error *error);

typedef struct {
    // Asked now and then, with the share that is loaded. Once it says that the page cache competes
    // with the model for a node's memory, what has been read is dropped from it. May be NULL.
    bool (*is_crowded)(const void *context, double share);
    const void *crowded_context;
    void (*on_progress)(void *context, double share); // may be NULL
    void *progress_context;
    uint64_t *hash; // if not NULL, that of the stored weights is added; placement has no effect
    Error
        *draft_failure; // if not NULL, one in weights that only draft goes here, and stops nothing
    Background *beside; // if not NULL, the load stops if this fails, and else waits for it
} LoadOptions;

// Every team of the plan reads and packs its own shards, all at the same time.
Status weights_load(const Sources *sources, const Plan *plan, const LoadOptions *options,
                    Error *error);
