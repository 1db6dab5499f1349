// What a thread does in a rehearsal. The counts are exact.
#pragma once

#include <math.h>
#include <stdbool.h>

// Whose cache a line comes from.
typedef enum {
    FROM_CORE,   // another of the same node
    FROM_NODE,   // another of the same socket
    FROM_SOCKET, // another
    DISTANCE_COUNT,
} Distance;

typedef struct {
    double seconds; // of work, as priced
    double bytes;   // of weights, KV and state
    double multiply_adds;
    double packs; // rows of a matmul's input that it converts
    double lines[DISTANCE_COUNT];
} Counters;

static inline double counters_lines(const Counters *counters) {
    return counters->lines[FROM_CORE] + counters->lines[FROM_NODE] + counters->lines[FROM_SOCKET];
}

static inline void counters_add(Counters *sum, const Counters *counters, double times) {
    sum->seconds += times * counters->seconds;
    sum->bytes += times * counters->bytes;
    sum->multiply_adds += times * counters->multiply_adds;
    sum->packs += times * counters->packs;
    for (Distance from = 0; from < DISTANCE_COUNT; from++)
        sum->lines[from] += times * counters->lines[from];
}

// Keeps the larger of each member. The lines count as one.
static inline void counters_keep_most(Counters *most, const Counters *counters) {
    most->seconds = fmax(most->seconds, counters->seconds);
    most->bytes = fmax(most->bytes, counters->bytes);
    most->multiply_adds = fmax(most->multiply_adds, counters->multiply_adds);
    most->packs = fmax(most->packs, counters->packs);
    const bool has_more_lines = counters_lines(counters) > counters_lines(most);
    for (Distance from = 0; from < DISTANCE_COUNT && has_more_lines; from++)
        most->lines[from] = counters->lines[from];
}

// What lies between the barriers that end one phase of a step.
typedef struct {
    double seconds; // of the critical path, with those barriers
    Counters mean;  // over the threads
    Counters most;  // the largest in a socket between two barriers, summed over the barriers
    double working; // threads that have any work, as a mean that is weighted by time
} PhaseProjection;
