// Which experts the tokens of some steps went to.
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t tokens;
    uint64_t steps;     // in which it had any
    uint64_t last_step; // the latest of those, since a pipeline brings a step in several pieces
} ExpertLoad;

// A zeroed Routing is empty and ready.
typedef struct {
    uint64_t steps, tokens;
    int streams; // of each decode step
    int layers, experts;
    ExpertLoad *loads; // [layers][experts]
} Routing;

// Sums over the replicas.
typedef struct {
    Routing prefill; // steps in which some request has several tokens, not counting drafts
    Routing decode;  // of the others, only those that had the most streams
} EngineRouting;

// Gives an empty Routing its loads.
void routing_reserve(Routing *routing, int layers, int experts);
void routing_add(Routing *sum, const Routing *more);
void routing_free(Routing *routing);
