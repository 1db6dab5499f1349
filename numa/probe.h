// What Linux is set to do with memory and CPUs, and how fast the memory is.
#pragma once

#include "numa/topology.h"

enum {
    SETTING_SIZE = 96
};

// Each is as Linux spells it, or empty if Linux does not say.
typedef struct {
    char cpu_name[SETTING_SIZE];
    char cpu_family[SETTING_SIZE], cpu_model[SETTING_SIZE]; // numbers
    char huge_pages[SETTING_SIZE];                          // always, madvise or never
    char numa_balancing[SETTING_SIZE]; // a set of bits, of which 1 moves pages between nodes
} HostSettings;

HostSettings probe_settings(void);

// Of many passes, which read 1 to 8 streams a thread. The best number of streams differs between
// CPUs, and other programs only ever slow a pass. Kernels get about the median.
typedef struct {
    double best, median;
} Bandwidth;

// Bytes a second that a thread on each core reads from its own node. `node` is an index into the
// topology, or ANY_NODE for all of them at once. Takes up to a quarter of the free memory, for
// about a second. The caller's thread is left unpinned.
Status probe_bandwidth(const Topology *topology, int node, Bandwidth *bandwidth, Error *error);
