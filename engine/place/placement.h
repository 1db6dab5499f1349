// A model laid out on a plan: every shard has its team and every region its size, but no memory is
// taken until placement_map.
#pragma once

#include "engine/load/sources.h"
#include "engine/place/footprint.h"
#include "engine/place/settings.h"

// All must outlive the placement.
typedef struct {
    const PlacementSettings *settings;
    const ModelConfig *config;
    const Safetensors *tensors; // NULL for random weights; needed only until they are loaded
    const Kernels *kernels;
    bool exact, with_onednn;
    int max_rows;
} PlacementInput;

typedef struct {
    Plan plan;
    Replica replicas[MAX_TEAMS]; // [plan.replica_count]
    Sources sources;
    TeamLoad loads[MAX_TEAMS];
    TokenCost cost; // of the slowest replica
    bool fits;      // on every node, with a page and a slot
} Placement;

// Shifts work away from a node whose memory is short. One that still does not fit is no failure
// here. STRATEGY_AUTO takes the fastest for one stream among those that fit, or else `slice`.
Status placement_create(const PlacementInput *input, Strategy strategy, Placement **placement,
                        Error *error);
void placement_free(Placement **placement);

// What a team needs at the least.
size_t team_least_bytes(const TeamLoad *load);

// Gives the figures of each node, if one lacks memory.
Status placement_check_nodes(const Placement *placement, Error *error);

// Takes address space for the weights, the workspaces, and caches of this size in each replica.
Status placement_map(Placement *placement, int page_count, int slot_count, Error *error);

// The share of the weights' pages that Linux reports on their planned node. NaN if it does not say.
double placement_local_ratio(const Placement *placement);
