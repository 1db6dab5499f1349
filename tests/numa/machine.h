// Topologies for tests, of any shape.
#pragma once

#include <limits.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "numa/topology.h"

// In `shape`, each number is a node with that many cores, and a slash starts another socket:
// "2,1/1,2". Replaces the nodes of `topology`, which is zeroed or loaded.
static inline void machine_of(const char *shape, Topology *topology) {
    topology_free(topology);
    topology->is_real = false;
    topology->cpu_quota = INT_MAX;
    topology->host_cpus = 1;
    int socket = 0, cpu = 0;
    for (char *at = (char *)shape; *at; socket += *at == '/', at += *at != '\0') {
        const int cores = (int)strtol(at, &at, 10);
        Node *node = &topology->nodes[topology->node_count];
        *node = (Node){
            .id = topology->node_count++,
            .socket = socket,
            .cpus = mem_alloc(cores, sizeof *node->cpus),
            .cpu_count = cores,
            .core_count = cores,
            .memory = SIZE_MAX,
            .bandwidth = (cores > 0 ? cores : 1) * NODE_BANDWIDTH_PER_CORE,
        };
        for (int i = 0; i < cores; i++)
            node->cpus[i] = cpu++;
    }
    topology->is_numa = topology->node_count > 1;
}
