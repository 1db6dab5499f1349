// Keeps memory at work while a thread waits at a barrier. But for routed experts, a thread knows
// which weights it will multiply by next, and it fetches those into its L2.
#pragma once

#include "engine/model/step.h"

// A layer's reading of weights, in order.
typedef enum {
    WEIGHTS_MIXER_INPUT,
    WEIGHTS_MIXER_OUTPUT,
    WEIGHTS_FFN_INPUT,
    WEIGHTS_FFN_OUTPUT, // or all that the experts read
    WEIGHTS_COUNT,
} LayerWeights;

// From the part's first layer to the head. Outside them, only prefetch_next has any effect.
void prefetch_begin(const Step *step);
void prefetch_end(const Step *step);

// The thread now reads these weights, and so no longer looks ahead to them.
void prefetch_reach(const Step *step, const Layer *layer, LayerWeights weights);

// For what the thread needs right after its next barrier, and which goes first. False once there is
// no room for more.
bool prefetch_next(const Step *step, Interval interval);

// Between worker_arrive and worker_await.
void prefetch_while_waiting(const Step *step);
