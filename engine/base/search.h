#pragma once

#include <stddef.h>

// As bsearch, but gives the index of the first item that is not less than `key`, or `count`.
static inline size_t lower_bound(const void *key, const void *items, size_t count, size_t size,
                                 int (*compare)(const void *, const void *)) {
    size_t low = 0;
    for (size_t high = count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (compare((const char *)items + middle * size, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
