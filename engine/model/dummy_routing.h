// Routing for random weights that is as uneven as a trained model's. A layer's experts are ranked
// in a fixed random order, and their chances fall off exponentially with their rank.
#pragma once

#include "engine/model/workspace.h"

// The `dummy_decay` at which the busiest expert gets `imbalance` times the mean, which is from 1 to
// experts / active_experts.
float dummy_routing_decay(const FfnConfig *ffn, double imbalance);

// Replaces the experts in some rows of `routes`, [rows][active_experts]. They depend only on the
// layer and on each row's token and position.
void dummy_routing_apply(const FfnConfig *ffn, int layer, const Batch *batch, Range rows,
                         Route *routes);
