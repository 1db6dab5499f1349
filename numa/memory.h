// Large mappings for weights, caches and activations. A page is taken when it is first touched.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "engine/base/status.h"

enum {
    ANY_NODE = -1 // a page goes to the node of the thread that first touches it
};

typedef struct {
    int node;
    // When the node is full, Linux must drop its page cache rather than use another node. If it
    // cannot, it kills the process, so this is only for memory that is known to fit.
    bool strict;
    bool huge_pages;
} Home;

// Lay a region out twice with the same calls of region_take: first zeroed, to learn its size, and
// again after region_map.
typedef struct {
    char *base;
    size_t size; // mapped
    size_t used;
} Region;

// Aligned to a cache line. NULL until the region is mapped.
void *region_take(Region *region, size_t count, size_t size);

// Maps `used` zeroed bytes, and starts the layout again. `purpose` names them in an error.
Status region_map(Region *region, Home home, const char *purpose, Error *error);
void region_unmap(Region *region);

// Gives back the system's pages that lie wholly in these bytes of a region. They then read as
// zeros.
void memory_discard(char *start, size_t size);

// False where Linux denies mbind, as under Docker's default profile.
bool memory_can_bind(int node);

typedef struct {
    size_t local, total;
} PageCount;

// Adds to `count` the pages of each of the regions, as Linux reports them: those on the node that
// `nodes` gives for it, and all. It adds nothing if Linux does not say.
void regions_count_pages(const Region *regions, const int *nodes, int region_count,
                         PageCount *count);
