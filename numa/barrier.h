// Barriers over a group's threads, or over all. Arrivals climb a tree of counters, so that few
// threads contend for any cache line, and only one a socket crosses to another. A waiter watches
// its own team's line: it spins while the wait may still be short, and then sleeps.
#pragma once

#include "numa/plan.h"

// Waking 255 sleepers takes 0.7 ms, so threads spin through any wait of a usual step.
#define SPIN_SECONDS 50e-3

typedef struct Barrier Barrier;

typedef enum {
    SCOPE_GROUP,
    SCOPE_ALL,
} Scope;

// For the threads of `groups`, which are numbered from 0 in the order of their teams.
Barrier *barrier_create(const Plan *plan, Range groups);
void barrier_destroy(Barrier *barrier);

// What any thread of the scope wrote before it arrived is visible to all after they have awaited.
void barrier_arrive(Barrier *barrier, int thread, Scope scope);
void barrier_await(Barrier *barrier, int thread);

// Between the two: whether the thread has time to spare, and a CPU of its own to spend it on.
bool barrier_is_closed(const Barrier *barrier, int thread);
