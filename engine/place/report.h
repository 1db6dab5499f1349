// What `tessera plan` prints.
#pragma once

#include "engine/place/memory_report.h"
#include "engine/place/placement.h"

// What start-up would make of the caches.
typedef struct {
    int context, sequences; // the most, in each replica
    const char *refusal;    // or why it would fail
    MemoryReport memory;
} CacheEstimate;

// Appends a JSON object that says what runs where.
void placement_describe(const Placement *placement, const char *kernels, Buffer *out);

// Describes a placement, and compares it with every strategy.
Status placement_report(const PlacementInput *input, const Placement *placement,
                        CacheEstimate caches, bool as_json, Buffer *out, Error *error);
