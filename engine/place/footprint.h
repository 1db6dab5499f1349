// What a placement asks of each team, and how fast that lets one stream decode.
#pragma once

#include "engine/model/replica.h"

// What the cost model takes a GPU to be, whichever it is.
#define DEVICE_BANDWIDTH 900e9
#define ROUND_TRIP_SECONDS 30e-6

#define SERIAL_SECONDS 30e-6 // between steps: scheduling, and handing out the tokens

// In bytes.
typedef struct {
    size_t weights, workspace;
    double page, slot; // its part of one of each
    double read;       // for one token: weights and recurrent state, on average
    int shards;
} TeamLoad;

// For one token of one replica.
typedef struct {
    int barriers;       // that it passes
    int cross_barriers; // those of them that span sockets
    int exchanges;      // of partial sums
    int round_trips;    // to the device, of each slice
    double seconds;
} TokenCost;

// Fills in the loads of the replica's teams.
//
// Each phase takes as long as its busiest team needs to read its bytes, and each barrier a fixed
// time. The threads' other work is left out, since a rehearsal shows that prefetching at barriers
// wins about as much back. So is the KV cache.
TokenCost footprint_measure(const Replica *replica, bool with_onednn, TeamLoad loads[MAX_TEAMS]);
