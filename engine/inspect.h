// What the engine can tell about the machine, with no model loaded.
#pragma once

#include "engine/base/str.h"

typedef struct {
    int id, socket;
    int cores;         // that this process may use
    size_t free_bytes; // page cache counts as free
    double bandwidth;  // measured, in bytes a second; 0 on a node with no cores
} NodeReport;

typedef enum {
    AMX_ABSENT,
    AMX_REFUSED, // by Linux
    AMX_GRANTED,
} AmxState;

// A zeroed report may be freed. A text is empty where Linux does not say.
typedef struct {
    char *cpu_name;
    const char *kernels; // the name of the highest tier that runs
    Buffer why_kernels;  // what the CPU lacks for the next
    bool is_portable;    // the tier has no vector code
    AmxState amx;

    NodeReport *nodes;
    int node_count;
    bool is_numa;     // it has several nodes, whether or not we may use them
    bool can_bind;    // Linux allows mbind
    double bandwidth; // of all the nodes at once

    char *huge_pages; // always, madvise or never
    bool balances;    // Linux moves pages between nodes by itself

    int online_cpus, usable_cpus;
    int cpu_quota;       // of the control groups, in whole CPUs; 0 if there is none
    size_t memory_limit; // theirs too; 0 if there is none
    size_t free_bytes;   // within that limit
    size_t host_bytes;   // all the RAM
} MachineReport;

// `numa_nodes` is the value of --numa-nodes, or NULL. It takes about a second for each node. Call
// machine_report_free even if this fails.
Status engine_inspect(const char *numa_nodes, MachineReport *report, Error *error);
void machine_report_free(MachineReport *report);
