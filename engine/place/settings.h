// What the flags and vLLM's environment variables say about placement. A flag beats a variable.
#pragma once

#include "engine/types/options.h"
#include "numa/plan.h"

typedef struct {
    Topology topology;
    PlanRequest request;
    Strategy strategy;       // or STRATEGY_AUTO
    size_t kv_bytes_a_group; // from VLLM_CPU_KVCACHE_SPACE, or 0
} PlacementSettings;

// Free the topology, even after a failure.
Status placement_settings_read(const EngineOptions *options, PlacementSettings *settings,
                               Error *error);
