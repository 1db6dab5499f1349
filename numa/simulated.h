// What the parts of the simulator share.
#pragma once

#include <ucontext.h>

#include "numa/simulator.h"

// What a thread that has given way waits for.
typedef enum {
    CORE_READY,     // the clock to reach its `time`
    CORE_STARTING,  // the same, and then it streams
    CORE_STREAMING, // its node's memory
    CORE_WAITING,   // the other threads to arrive
    CORE_DONE,
} CoreState;

struct Core {
    Simulator *simulator;
    const Worker *worker;
    ucontext_t context;
    CoreState state;
    double time, slowdown;
    Counters counters; // since the last barrier

    double bytes, goal; // of a stream: what memory must give, and the node's `progress` at its end

    bool has_arrived, is_last;
    double arrival, release; // the latter is infinite until all have arrived

    Range team_threads, socket_threads;
    IntervalSet fetched_lines; // since the last barrier
    uintptr_t updated;         // the state that it had last
    IntervalSet prefetched;    // and still in its own cache
    size_t streamed;           // since it last added to that
};

// A team's memory. Those who read it at once share its bandwidth equally.
typedef struct {
    Range threads;
    double bandwidth;
    int readers;
    double time, progress; // the bytes that one reader would have got by then
    IntervalSet cached;    // in the node's shared cache

    Core *next; // whose event is the team's earliest; or NULL
    double next_time;
} NodeMemory;

typedef struct {
    Interval interval;
    uint16_t *writers; // of each line: 1 + the thread that wrote it last, or 0
} TrackedRegion;

struct Simulator {
    Pool *pool;
    SimulatorSettings settings;
    Core *cores;
    NodeMemory nodes[MAX_TEAMS];
    Range teams;
    Region stacks;
    ucontext_t scheduler;
    PoolJob *job;
    void *job_context;

    int arrivals[MAX_TEAMS + 1]; // at each group's barrier, and then at that of all
    double released[MAX_TEAMS];  // when each group passed its last barrier
    TrackedRegion tracked[2 * MAX_TEAMS];
    int tracked_count;
    SimulatorReport report;
};

// Gives way to the scheduler, which resumes the thread when its wait is over.
void core_yield(CoreState state);

// Finds the team's next event, after any change to its threads.
void node_reschedule(Simulator *simulator, int team);
