// Divides work among threads with no exchange between them. Every thread walks the same list of
// tasks, each made of equal units, and keeps the units that fall in its stretch of the total cost.
#pragma once

#include <assert.h>

#include "engine/base/sizes.h"

typedef struct {
    int64_t begin, end; // this thread's stretch
    int64_t at;         // the cost of the tasks walked so far
} Share;

static inline Share share_of(int64_t total_cost, int index, int count) {
    return (Share){.begin = total_cost * index / count, .end = total_cost * (index + 1) / count};
}

static inline int share_units_before(int64_t cost, int units, int64_t unit_cost) {
    assert(unit_cost > 0);
    const int64_t nearest = (cost + unit_cost / 2) / unit_cost;
    return (int)MAX(0, MIN(nearest, units));
}

// Steps over the next task, and returns this thread's units of it.
static inline Range share_next(Share *share, int units, int64_t unit_cost) {
    const int64_t at = share->at;
    share->at += units * unit_cost;
    return (Range){share_units_before(share->begin - at, units, unit_cost),
                   share_units_before(share->end - at, units, unit_cost)};
}
