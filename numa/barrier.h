// A barrier that spins while a wait may still be short, and then sleeps.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "engine/base/sizes.h"

typedef struct {
    _Alignas(CACHE_LINE) atomic_int arrived;
    _Alignas(CACHE_LINE) atomic_uint generation; // what waiters watch
    atomic_int sleepers;
    int threads;
    double spin_seconds;
} Barrier;

// `crowded` says that the threads outnumber the CPUs, so that spinning would hold up the others.
void barrier_init(Barrier *barrier, int threads, bool crowded);

// What any thread wrote before it is visible to all after it.
void barrier_wait(Barrier *barrier);
