// The threads that run a step: one OpenMP parallel region, divided into teams. A team is the
// threads of one NUMA node, and works on the shards that live there.
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"

enum {
    MAX_THREADS = 1024
};

typedef struct Pool Pool;

// One thread's place in the pool.
typedef struct {
    Pool *pool;
    int index, count;    // among all threads
    int team;            // teams take consecutive indices
    int rank, team_size; // within the team
} Worker;

typedef struct {
    const int *team_sizes;
    int team_count;
    const int *cpus; // one for each thread to be pinned to, or NULL
    bool crowded;    // there are more threads than CPUs
} PoolShape;

Status pool_create(const PoolShape *shape, Pool **pool, Error *error);
void pool_destroy(Pool **pool);

int pool_thread_count(const Pool *pool);
int pool_team_count(const Pool *pool);
int pool_team_size(const Pool *pool, int team);

typedef void PoolJob(const Worker *worker, void *context);

// Runs `job` on every thread, and returns when all have. The caller is thread 0, and stays pinned.
void pool_run(Pool *pool, PoolJob *job, void *context);

// As pool_run, but returns the first failure. Such a job must not wait at a barrier.
typedef Status PoolTask(const Worker *worker, void *context, Error *error);
Status pool_try(Pool *pool, PoolTask *task, void *context, Error *error);

// Unpins the caller and ends its helpers. Another thread may then run the pool.
void pool_leave(void);

// Waits for every thread of the pool.
void pool_barrier(const Worker *worker);
