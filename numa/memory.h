// Large mappings for weights, caches and activations. A page is taken when it is first touched, on
// the node of the thread that touches it.
#pragma once

#include <stddef.h>

#include "engine/base/status.h"

// Lay a region out twice with the same calls of region_take: first zeroed, to learn its size, and
// again after region_map.
typedef struct {
    char *base;
    size_t size; // mapped
    size_t used;
} Region;

// Aligned to a cache line. NULL until the region is mapped.
void *region_take(Region *region, size_t count, size_t size);

// Maps `used` zeroed bytes on huge pages, where Linux has them, and starts the layout again.
// `purpose` names them in an error.
Status region_map(Region *region, const char *purpose, Error *error);
void region_unmap(Region *region);
