// Counts where one replica's router sends tokens.
#pragma once

#include "engine/model/replica.h"

typedef struct RouteCounter RouteCounter;

// For a model with experts.
RouteCounter *route_counter_create(const ModelConfig *config);
void route_counter_destroy(RouteCounter **counter);

// replica_forward, with counting.
void route_counter_forward(RouteCounter *counter, const Replica *replica, Batch batch);

// Moves all that was counted since the last call to `sum`. It waits for a pass that is under way.
void route_counter_take(RouteCounter *counter, EngineRouting *sum);
