// How fast a pool's threads can read memory: the ceiling of decode.
#pragma once

#include "numa/memory.h"
#include "numa/pool.h"

enum {
    MAX_READ_STREAMS = 8
};

// Bytes a second, with each thread reading `streams` sequential streams of its team's region. It
// reads `bytes` in all, if there are that many, and `round` chooses which.
double bandwidth_measure(Pool *pool, const Region *regions, size_t bytes, int streams, int round);
