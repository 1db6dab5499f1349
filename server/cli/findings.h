// What `tessera doctor` makes of a machine.
#pragma once

#include "engine/backend/tier.h"
#include "numa/probe.h"

typedef struct {
    TierChoice kernels;
    HostSettings host;
    const Topology *topology;
    double node_bandwidths[MAX_NODES]; // measured, in bytes a second; 0 on a node with no cores
    double bandwidth;                  // of all the nodes at once
} Machine;

typedef struct {
    const char *subject;
    Buffer state;
    Buffer advice; // empty if all is well
} Finding;

enum {
    FINDING_COUNT = 9
};

void findings_make(const Machine *machine, Finding findings[FINDING_COUNT]);
void findings_free(Finding findings[FINDING_COUNT]);
