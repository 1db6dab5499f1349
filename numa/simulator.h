// Runs a pool's threads one at a time, on the clock of a machine that need not be at hand. Each
// thread is a coroutine that says what it does, and that gives way whenever its next act depends on
// the others: so they claim work, share their node's bandwidth and meet at barriers in the order
// that they would there.
#pragma once

#include "engine/base/counters.h"
#include "numa/intervals.h"
#include "numa/pool.h"

enum {
    MAX_LABELS = 32 // of barriers
};

// What a line costs its reader, by Distance, when it reads many in a row.
static const double line_seconds[DISTANCE_COUNT] = {6e-9, 10e-9, 16e-9};

#define ATOMIC_SECONDS 100e-9 // on a line that another core has

typedef struct {
    double core_bandwidth; // bytes a second; a node's is its team's in the plan
    int slow_thread;       // takes `slowdown` times as long over all that it does
    double slowdown;       // or 0
    int last_label;        // for the end of a job
} SimulatorSettings;

// Sums over the jobs so far. `working` is in thread-seconds.
typedef struct {
    PhaseProjection phases[MAX_LABELS];
    int barriers, cross_socket_barriers; // that thread 0 passed
} SimulatorReport;

// From now until it is destroyed, it runs the pool's jobs.
Status simulator_create(Pool *pool, const SimulatorSettings *settings, Simulator **simulator,
                        Error *error);
void simulator_destroy(Simulator **simulator);

// Counts the cache lines of this region that pass between threads.
void simulator_track(Simulator *simulator, const Region *region);

void simulator_run(Simulator *simulator, PoolJob *job, void *context);
const SimulatorReport *simulator_report(const Simulator *simulator);

// The rest is for the simulated threads.

static inline bool is_simulated(void) {
    return simulated_core != NULL;
}

// Computes for so long, and gives the counters to count that in.
Counters *core_compute(double seconds);

// The same, while it reads weights or KV.
Counters *core_stream(Interval interval, double seconds);

// The same for state, which memory gets back too, but only once for several updates in a row.
Counters *core_update(Interval interval, double seconds);

// Activations. A line that another thread wrote last is fetched once between two barriers.
void core_read(Interval interval);
void core_write(Interval interval);

// Lets all threads that are earlier by the clock catch up. Call it before an atomic operation.
void core_synchronize(void);

// As their namesakes in pool.h.
void core_arrive(Scope scope, int label);
bool core_may_prefetch(void);
size_t core_prefetch(Interval interval);
void core_await(void);
