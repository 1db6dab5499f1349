// Two ways to spread the prefetches of some memory over a stretch of arithmetic. In a burst they
// would fill the core's queue of misses, and stall it.
#pragma once

#include "engine/base/sizes.h"

typedef enum {
    INTO_L1,
    INTO_L2,
} PrefetchLevel;

static inline __attribute__((always_inline)) void prefetch_line(const char *at,
                                                                PrefetchLevel level) {
    if (level == INTO_L1)
        __builtin_prefetch(at, 0, 3);
    else
        __builtin_prefetch(at, 0, 2);
}

// For short steps: each has a fixed number of prefetches and no branch, so a line may get several.
typedef struct {
    const char *at;
    size_t step;
} Lookahead;

// `count` is how many prefetches there will be in all.
static inline Lookahead lookahead_over(const void *start, size_t bytes, int count) {
    return (Lookahead){start, CEIL_DIV(bytes, count)};
}

static inline __attribute__((always_inline)) void look_ahead(Lookahead *ahead, int count,
                                                             PrefetchLevel level) {
#pragma GCC unroll 16
    for (int i = 0; i < count; i++, ahead->at += ahead->step)
        prefetch_line(ahead->at, level);
}

// For long steps: each line is fetched once.
typedef struct {
    const char *start;
    size_t done, bytes, step_bytes;
} Prefetch;

static inline Prefetch prefetch_over(const void *start, size_t bytes, size_t steps) {
    return (Prefetch){start, 0, bytes, CEIL_DIV(bytes, steps * CACHE_LINE) * CACHE_LINE};
}

static inline void prefetch_step(Prefetch *prefetch, PrefetchLevel level) {
    const size_t end = MIN(prefetch->done + prefetch->step_bytes, prefetch->bytes);
    size_t at = prefetch->done;
    for (; at < end; at += CACHE_LINE)
        prefetch_line(prefetch->start + at, level);
    prefetch->done = at;
}
