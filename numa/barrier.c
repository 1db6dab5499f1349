#include "numa/barrier.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/memory.h"

enum {
    LEAF_THREADS = 8
};

// After so long, a waiter lets anyone else run who wants its CPU: that may be whom it waits for.
static const double yield_seconds = 300e-6;

// From the leaves up, a counter stands for a few threads, a team, a group, and all.
typedef struct Counter {
    _Alignas(CACHE_LINE) atomic_int arrived;
    int expected;
    struct Counter *parent;
    Range gates; // of the teams below it
} Counter;

typedef struct {
    _Alignas(CACHE_LINE) atomic_uint generation;
    atomic_int sleepers;
} Gate;

typedef struct {
    _Alignas(CACHE_LINE) Counter *leaf;
    Counter *tops[2]; // by Scope
    Gate *gate;
    unsigned generation; // of the gate, when the thread arrived
} Seat;

struct Barrier {
    Counter *counters;
    Gate *gates; // [teams]
    Seat *seats; // [threads]
    double spin_seconds;
};

static Counter *add_counter(Counter **next, Counter *parent, Range gates) {
    Counter *counter = (*next)++;
    counter->parent = parent;
    counter->gates = gates;
    if (parent)
        parent->expected++;
    return counter;
}

Barrier *barrier_create(const Plan *plan, Range groups) {
    const Range teams = plan_teams(plan, groups);
    const int threads = plan_threads(plan, teams);
    Barrier *barrier = mem_alloc(1, sizeof *barrier);
    *barrier = (Barrier){
        .counters = mem_alloc_aligned(1 + 2 * range_size(teams) + threads, sizeof(Counter)),
        .gates = mem_alloc_aligned(teams.end, sizeof(Gate)),
        .seats = mem_alloc_aligned(threads, sizeof(Seat)),
        // A spinning thread would keep the CPU from the one that it waits for.
        .spin_seconds = plan->crowded ? 0 : SPIN_SECONDS,
    };

    Counter *next = barrier->counters, *all = add_counter(&next, NULL, teams);
    Seat *seat = barrier->seats;
    for (const Group *g = &plan->groups[groups.begin]; g < &plan->groups[groups.end]; g++) {
        Counter *group = add_counter(&next, all, g->teams);
        for (int t = g->teams.begin; t < g->teams.end; t++) {
            Counter *team = add_counter(&next, group, (Range){0}), *leaf = NULL;
            for (int rank = 0; rank < plan->teams[t].threads; rank++) {
                if (rank % LEAF_THREADS == 0)
                    leaf = add_counter(&next, team, (Range){0});
                leaf->expected++;
                *seat++ = (Seat){.leaf = leaf, .tops = {group, all}, .gate = &barrier->gates[t]};
            }
        }
    }
    return barrier;
}

void barrier_destroy(Barrier *barrier) {
    free(barrier->counters);
    free(barrier->gates);
    free(barrier->seats);
    free(barrier);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// False if the time ran out.
static bool spin(Gate *gate, unsigned generation, double seconds) {
    for (double start = 0;;) {
        for (int i = 0; i < 64; i++) {
            if (atomic_load_explicit(&gate->generation, memory_order_acquire) != generation)
                return true;
            relax();
        }
        const double now = clock_seconds();
        if (start == 0)
            start = now;
        if (now >= start + seconds)
            return false;
        if (now >= start + yield_seconds)
            sched_yield();
    }
}

static void sleep_at(Gate *gate, unsigned generation) {
    atomic_fetch_add(&gate->sleepers, 1);
    while (atomic_load(&gate->generation) == generation)
        syscall(SYS_futex, &gate->generation, FUTEX_WAIT_PRIVATE, generation, NULL, NULL, 0);
    atomic_fetch_sub(&gate->sleepers, 1);
}

// Sequentially consistent: either this sees a sleeper, or the sleeper sees the new generation.
static void open_gate(Gate *gate) {
    atomic_fetch_add(&gate->generation, 1);
    if (atomic_load(&gate->sleepers) > 0)
        syscall(SYS_futex, &gate->generation, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static bool arrives_last(Counter *counter) {
    if (counter->expected == 1)
        return true;
    if (atomic_fetch_add(&counter->arrived, 1) + 1 < counter->expected)
        return false;
    atomic_store_explicit(&counter->arrived, 0, memory_order_relaxed);
    return true;
}

void barrier_arrive(Barrier *barrier, int thread, Scope scope) {
    Seat *seat = &barrier->seats[thread];
    seat->generation = atomic_load_explicit(&seat->gate->generation, memory_order_relaxed);

    for (Counter *counter = seat->leaf; arrives_last(counter); counter = counter->parent) {
        if (counter == seat->tops[scope]) {
            // No gate can be opened twice meanwhile: the next barrier that takes in its team needs
            // a thread of that team, and those go on only once it is open.
            for (int team = counter->gates.begin; team < counter->gates.end; team++)
                open_gate(&barrier->gates[team]);
            return;
        }
    }
}

bool barrier_is_closed(const Barrier *barrier, int thread) {
    const Seat *seat = &barrier->seats[thread];
    return barrier->spin_seconds > 0 &&
           atomic_load_explicit(&seat->gate->generation, memory_order_relaxed) == seat->generation;
}

void barrier_await(Barrier *barrier, int thread) {
    const Seat *seat = &barrier->seats[thread];
    if (!spin(seat->gate, seat->generation, barrier->spin_seconds))
        sleep_at(seat->gate, seat->generation);
}
