// Large mappings for weights, caches and activations. A page is taken when it is first touched.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/base/status.h"

enum {
    ANY_NODE = -1, // a page goes to the node of the thread that first touches it
    HUGE_PAGE = 2 << 20,
};

typedef struct {
    int node;
    // When the node is full, Linux must drop its page cache rather than use another node. If it
    // cannot, it kills the process, so this is only for memory that is known to fit.
    bool strict;
    bool huge_pages;
    bool by_first_touch; // it belongs on one of several nodes, but Linux denies mbind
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

// What follows works on some bytes of a region. A call that Linux refuses costs only speed.

// Gives back the system's pages that lie wholly in these bytes. They then read as zeros.
void memory_discard(char *start, size_t size);

// As memory_discard for a whole huge page that was split. Its table of small pages goes too, or no
// fault would make it huge again. It is left with huge pages barred.
void memory_renew(char *start, Home home);

// For pages that are yet to be touched.
void memory_bind(char *start, size_t size, Home home);

// Whether a fault, or khugepaged, may make a huge page there. Those that exist stay.
void memory_allow_huge_pages(char *start, size_t size, bool allowed);

// Takes the pages now, and keeps what is in them, also while other threads write. Those that Linux
// puts on another node than the home's are moved there, if dropping page cache makes room. `home`
// is not strict, and the OOM killer is never asked for that room.
void memory_populate(char *start, size_t size, Home home);

// Makes huge pages, each on the node of the small pages in its place, or else of the caller. Unlike
// a fault, it drops that node's page cache and never takes another's memory. But a call waits for
// the kernel's workers on other CPUs.
void memory_collapse(char *start, size_t size);
bool memory_can_collapse(void); // since Linux 6.1

// Breaks up the huge page at `start`. Otherwise a part that is discarded is not freed until memory
// is short.
void memory_split(char *start);

// False where Linux denies mbind, as under Docker's default profile.
bool memory_can_bind(int node);

// Tells how many bytes of each of the process's mappings are on each node. A region is one mapping
// or more. It walks all page tables, so it takes long.
typedef void NodeBytesReader(void *context, uintptr_t mapping, int node, size_t bytes);
void memory_list_nodes(NodeBytesReader *read, void *context);
