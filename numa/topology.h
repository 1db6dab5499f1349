// The cores that this process may use.
#pragma once

#include "engine/base/status.h"

typedef struct {
    int *cpus; // [core_count]: Linux's number for one hardware thread of each core
    int core_count;
    int cpu_count;  // hardware threads
    int node_count; // NUMA nodes that those cores are on
} Topology;

// Respects the affinity mask and the cpuset.
Status topology_discover(Topology *topology, Error *error);
void topology_free(Topology *topology);
