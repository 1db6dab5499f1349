// Where the time of steps goes: by phase of the forward pass, by work against waiting at the
// barrier that ends the phase, and by node.
#pragma once

#include <stdint.h>

typedef enum {
    PHASE_EMBEDDING, // its wait includes waking the threads
    PHASE_PACK,      // of a batch's rows, with their norm
    PHASE_MIXER_INPUT,
    PHASE_CONVOLUTION,
    PHASE_DELTA_RULE,
    PHASE_KV_WRITE,
    PHASE_ATTENTION,
    PHASE_MIXER_GATE, // with the heads' norm or the merging of attention, and packing
    PHASE_MIXER_OUTPUT,
    PHASE_ROUTER,  // and the shared expert's gate and up
    PHASE_ROUTING, // of a batch: top-k and sorting
    PHASE_GATE_UP, // of the routed experts, or of a dense FFN
    PHASE_DOWN,
    PHASE_EXCHANGE, // between sockets; for a batch, with the norm and packing that follow
    PHASE_PIPELINE, // a socket waits for the others' layers
    PHASE_OFFLOAD,
    PHASE_HEAD,
    PHASE_SAMPLING,
    PHASE_COUNT,
} Phase;

// For people, such as "mixer input".
const char *phase_name(Phase phase);

typedef struct {
    double work, wait; // seconds
} PhaseTime;

typedef struct {
    int id, socket;
    int threads;                   // of all replicas
    PhaseTime phases[PHASE_COUNT]; // sums over those threads
} NodeProfile;

enum {
    MAX_PROFILED_NODES = 64
};

// Sums over the replicas. Each thread's phases add up to its replica's part of `forward_seconds`.
typedef struct {
    uint64_t steps, tokens;
    double forward_seconds;
    double other_seconds; // the rest of the steps: drafts, images and copies of state
    NodeProfile nodes[MAX_PROFILED_NODES];
    int node_count;
} StepProfile;

typedef struct {
    StepProfile prefill; // steps in which some request has several tokens, not counting drafts
    StepProfile decode;  // all others
} EngineProfile;
