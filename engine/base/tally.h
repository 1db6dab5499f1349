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
} Tally;

static inline double tally_lines(const Tally *tally) {
    return tally->lines[FROM_CORE] + tally->lines[FROM_NODE] + tally->lines[FROM_SOCKET];
}

static inline void tally_add(Tally *sum, const Tally *tally, double times) {
    sum->seconds += times * tally->seconds;
    sum->bytes += times * tally->bytes;
    sum->multiply_adds += times * tally->multiply_adds;
    sum->packs += times * tally->packs;
    for (Distance from = 0; from < DISTANCE_COUNT; from++)
        sum->lines[from] += times * tally->lines[from];
}

// Keeps the larger of each member. The lines count as one.
static inline void tally_keep_most(Tally *most, const Tally *tally) {
    most->seconds = fmax(most->seconds, tally->seconds);
    most->bytes = fmax(most->bytes, tally->bytes);
    most->multiply_adds = fmax(most->multiply_adds, tally->multiply_adds);
    most->packs = fmax(most->packs, tally->packs);
    const bool has_more_lines = tally_lines(tally) > tally_lines(most);
    for (Distance from = 0; from < DISTANCE_COUNT && has_more_lines; from++)
        most->lines[from] = tally->lines[from];
}

// What lies between the barriers that end one phase of a step.
typedef struct {
    double seconds; // of the critical path, with those barriers
    Tally mean;     // over the threads
    Tally most;     // the largest in a socket between two barriers, summed over the barriers
    double working; // threads that have any work, as a mean that is weighted by time
} PhaseProjection;
