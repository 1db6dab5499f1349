// The NUMA nodes and CPUs that a plan may use: this machine's, or those of a described one.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "engine/base/status.h"

enum {
    MAX_NODES = 64,
    MAX_CPUS = 8192, // the most that Linux can be built for
};

typedef struct {
    int id;     // Linux's number
    int socket; // nodes of one socket are neighbours in the list

    // The CPUs that work on this node's memory: first one of each core, then their SMT siblings. A
    // node that is only memory has none. Cores that have no memory count with the nearest node.
    int *cpus;
    int cpu_count, core_count;

    size_t memory;    // bytes that are free, or that Linux would free on demand
    double bandwidth; // bytes a second, with all its cores reading
    bool bandwidth_is_assumed;
} Node;

typedef struct {
    Node nodes[MAX_NODES];
    int node_count;
    bool is_numa; // it has several nodes, whether or not we may use them
    bool is_real; // threads can be pinned to it, and memory bound

    int cpu_quota; // that the control groups set on a real machine, or INT_MAX

    // Of the machine that we run on, whether or not it is the one described.
    int host_cpus;      // that the affinity mask and the quota allow
    const char *root;   // as in quota.h
    size_t host_memory; // available
} Topology;

typedef struct {
    const char *text; // like "0-3,8", or NULL for all
    const char *name; // of the flag or variable, for errors
} NumberList;

// Either string may be NULL.
typedef struct {
    const char *description; // an hwloc XML file or synthetic description, for another machine
    NumberList nodes;        // use only these nodes and their cores; "socket:0" is a socket's
    NumberList cpus;         // use only these CPUs, and count each as a core
    int reserved_cores;      // leave out the last so many of each socket
    const char *root;        // stands for "/" in the paths of /proc and /sys
} TopologyRequest;

// This machine's is cut down to the affinity mask and the cpuset.
Status topology_load(const TopologyRequest *request, Topology *topology, Error *error);
void topology_free(Topology *topology);

// What one core is assumed to read alone, and what a node gives for each of its cores where the
// firmware states no bandwidth. Both are in bytes a second, and are those of a Xeon 6.
#define CORE_BANDWIDTH 10e9
#define NODE_BANDWIDTH_PER_CORE 4.4e9
