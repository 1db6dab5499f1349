// A model that is ready to run batches: its kernels, and its replicas on their nodes.
#pragma once

#include "engine/backend/tier.h"
#include "engine/base/background.h"
#include "engine/files/hub/hub.h"
#include "engine/load/config/config.h"
#include "engine/place/locality.h"
#include "engine/runtime/capacity.h"
#include "engine/runtime/multimodal.h"
#include "engine/runtime/speculation.h"

// A zeroed Runtime is empty. It must not move once it is prepared.
typedef struct Runtime {
    HubModel *files;
    const char *folder; // their path
    ModelConfig config;
    GenerationConfig generation;
    bool dummy; // --load-format dummy
    bool may_lack_tokenizer;
    bool is_rehearsal; // set it before runtime_prepare: no kernel will run, and no router
    float imbalance;   // of routes that are made up, or 0
    Speculation speculation;
    const Tier *tier;
    Kernels kernels;
    PlacementSettings settings;
    PlacementInput input; // points at the members above

    // The caller's work during runtime_load, which fails as soon as that does. It must have ended
    // well before anything is downloaded.
    Background beside;

    Device *device; // NULL without --offload
    Placement *placement;
    Multimodal multimodal;
    Capacity capacity; // of each replica
    Locality *locality;
    Buffer description; // EngineInfo's `placement`

    uint64_t identity[2]; // only with --prefix-cache-dir
} Runtime;

// Checks the options, reads the machine, and fetches and reads the configs.
Status runtime_prepare(Runtime *runtime, const EngineOptions *options, Error *error);

// May come before runtime_load. Refuses a model that is still to be downloaded as that would, by
// its headers, and then fetches the tokenizer.
Status runtime_preview(Runtime *runtime, const EngineOptions *options, Error *error);

// Fetches, places and loads the weights.
Status runtime_load(Runtime *runtime, const EngineOptions *options, Error *error);

// In place of runtime_load: lays the model out on its machine, and takes none of the memory.
Status runtime_place(Runtime *runtime, const EngineOptions *options, Error *error);

// In place of runtime_load: appends what `tessera plan` prints.
Status runtime_report_plan(Runtime *runtime, const EngineOptions *options, bool as_json,
                           Buffer *out, Error *error);

// Also after a failure.
void runtime_close(Runtime *runtime);
