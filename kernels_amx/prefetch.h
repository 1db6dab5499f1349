// Brings memory into L2 while the tiles work, a few lines at each step of a loop. In a burst, the
// prefetches would fill the core's queue of misses, and stall it.
#pragma once

#include "engine/base/sizes.h"

typedef struct {
    const char *start;
    size_t done, bytes, step_bytes;
} Prefetch;

static inline Prefetch prefetch_over(const void *start, size_t bytes, size_t steps) {
    return (Prefetch){start, 0, bytes, CEIL_DIV(bytes, steps * CACHE_LINE) * CACHE_LINE};
}

static inline void prefetch_step(Prefetch *prefetch) {
    const size_t end = MIN(prefetch->done + prefetch->step_bytes, prefetch->bytes);
    size_t at = prefetch->done;
    for (; at < end; at += CACHE_LINE)
        __builtin_prefetch(prefetch->start + at, 0, 2);
    prefetch->done = at;
}
