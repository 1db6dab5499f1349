// The threads of some groups of a plan, and the parallel region that runs them.
#pragma once

#include <stdatomic.h>

#include "numa/barrier.h"
#include "numa/intervals.h"

// See simulator.h.
typedef struct Simulator Simulator;
typedef struct Core Core;
extern _Thread_local Core *simulated_core; // that the caller runs on, or NULL

// What deal.c keeps for a thread.
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t cells; // that anyone may claim
    _Alignas(CACHE_LINE) uint32_t round;         // this and the next are the thread's own
    bool is_slow;                                // others did much of its last stretch
} Queue;

// One thread's place in its pool.
typedef struct {
    Barrier *barrier;
    Queue *queue;               // its team's lie beside it
    int index, count;           // among all the pool's threads
    int group;                  // counted from the pool's first
    int group_rank, group_size; // among its group's threads
    int team;                   // the plan's number
    int rank, team_size;        // among its team's threads
} Worker;

typedef struct {
    const Plan *plan;
    Barrier *barrier;
    Worker *workers;
    Queue *queues;
    int thread_count;
    Simulator *simulator; // that runs its jobs instead of real threads, or NULL
} Pool;

// `plan` must outlive the pool.
Pool *pool_create(const Plan *plan, Range groups);
void pool_destroy(Pool **pool);

// Fails if OpenMP is set to give fewer threads than that.
Status pool_check_threads(int threads, Error *error);

typedef void PoolJob(const Worker *worker, void *context);

// Runs `job` on every thread, and returns when all have. The caller is thread 0, and stays pinned.
void pool_run(Pool *pool, PoolJob *job, void *context);

// Unpins the caller and ends its helpers. Another thread may then run the pool.
void pool_leave(void);

// As pool_run, but returns the first failure. Such a job must not wait at a barrier.
typedef Status PoolTask(const Worker *worker, void *context, Error *error);
Status pool_try(Pool *pool, PoolTask *task, void *context, Error *error);

// A barrier in two halves. A rehearsal books what the threads have done under the label.
void worker_arrive(const Worker *worker, Scope scope, int label);
void worker_await(const Worker *worker);

// Between them. The second fetches from the interval into L2 for as long as the first holds, and
// returns how many bytes.
bool worker_may_prefetch(const Worker *worker);
size_t worker_prefetch(const Worker *worker, Interval interval);

static inline void worker_wait(const Worker *worker, Scope scope) {
    worker_arrive(worker, scope, 0);
    worker_await(worker);
}
