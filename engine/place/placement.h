// A model laid out on a plan: every shard has its team and every region its size, but no memory is
// taken until placement_map.
#pragma once

#include "engine/load/weights/sources.h"
#include "engine/model/precision.h"
#include "engine/place/footprint.h"
#include "engine/place/settings.h"

// All must outlive the placement.
typedef struct {
    const PlacementSettings *settings;
    const ModelConfig *config;
    Checkpoint checkpoint; // zeroed for random weights; open only until they are loaded
    const Kernels *kernels;
    Precision precision;
    bool with_onednn;
    int max_rows;
    size_t tower_bytes; // of each replica's vision tower, which its threads touch evenly
    size_t tower_device_bytes;

    size_t memory_limit; // on all nodes together
    // The caches that each replica would like: this many slots, and KV for one context of this many
    // tokens, unless the user has given its size.
    int wanted_slots, wanted_tokens;
    size_t kv_bytes_a_replica;
} PlacementInput;

typedef struct {
    Plan plan;
    Replica replicas[MAX_TEAMS]; // [plan.replica_count]
    Sources sources;
    TeamLoad loads[MAX_TEAMS];
    TokenCost cost; // of the slowest replica
    bool fits;      // on every node and under the limit, with a page and a slot
    double room;    // the share of the wanted caches that fits too, up to 1
} Placement;

// Shifts work away from a node that lacks room for its caches. One that still does not fit is no
// failure here. STRATEGY_AUTO takes the one with the most room, and then the fastest for one
// stream.
Status placement_create(const PlacementInput *input, Strategy strategy, Placement **placement,
                        Error *error);
void placement_free(Placement **placement);

// Counts `bytes` more for each replica, which its threads touch evenly.
void placement_add_workspace(Placement *placement, size_t bytes);

// The KV for all replicas that the flags or VLLM_CPU_KVCACHE_SPACE ask for, or 0.
size_t placement_kv_bytes(const PlacementInput *input, const Plan *plan);

size_t placement_weight_bytes(const Placement *placement);

// Gives the figures of each node, if one lacks memory.
Status placement_check_nodes(const Placement *placement, Error *error);

// Takes address space for the weights, the workspaces, and caches of this size in each replica.
Status placement_map(Placement *placement, int page_count, int slot_count, Error *error);
