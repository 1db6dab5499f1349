// Sends each row of a batch to its experts.
#pragma once

#include "engine/model/step.h"

// From the router's logits. The result is the thread's own or the group's, and lasts for the block.
Routes route_batch(const Step *step, const Layer *layer);
