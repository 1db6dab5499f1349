#include "numa/pool.h"

#include <assert.h>
#include <omp.h>
#include <sched.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "numa/barrier.h"

struct Pool {
    Barrier *barrier; // allocated apart, for its alignment
    Worker *workers;
    int *team_sizes, *cpus;
    int thread_count, team_count;
};

Status pool_create(const PoolShape *shape, Pool **pool, Error *error) {
    int threads = 0;
    for (int team = 0; team < shape->team_count; team++)
        threads += shape->team_sizes[team];
    if (threads > omp_get_thread_limit())
        return FAIL(error, STATUS_INVALID,
                    "OMP_THREAD_LIMIT allows %d of the %d threads; unset it or lower --threads",
                    omp_get_thread_limit(), threads);

    Pool *p = *pool = mem_alloc(1, sizeof *p);
    *p = (Pool){
        .barrier = mem_alloc_aligned(1, sizeof *p->barrier),
        .workers = mem_alloc(threads, sizeof *p->workers),
        .team_sizes = mem_copy(shape->team_sizes, shape->team_count, sizeof *p->team_sizes),
        .cpus = shape->cpus ? mem_copy(shape->cpus, threads, sizeof *p->cpus) : NULL,
        .thread_count = threads,
        .team_count = shape->team_count,
    };
    barrier_init(p->barrier, threads, shape->crowded);
    for (int team = 0, index = 0; team < p->team_count; team++)
        for (int rank = 0; rank < p->team_sizes[team]; rank++, index++)
            p->workers[index] = (Worker){p, index, threads, team, rank, p->team_sizes[team]};
    return STATUS_OK;
}

void pool_destroy(Pool **pool) {
    if (!*pool)
        return;
    free((*pool)->barrier);
    free((*pool)->workers);
    free((*pool)->team_sizes);
    free((*pool)->cpus);
    free(*pool);
    *pool = NULL;
}

int pool_thread_count(const Pool *pool) {
    return pool->thread_count;
}

int pool_team_count(const Pool *pool) {
    return pool->team_count;
}

int pool_team_size(const Pool *pool, int team) {
    return pool->team_sizes[team];
}

// Room for 8,192 CPUs, the most that Linux can be built for.
typedef struct {
    cpu_set_t sets[8];
} CpuMask;

static _Thread_local int pinned_cpu = -1;
static _Thread_local CpuMask mask_before_pinning;

// A thread that cannot be pinned still computes the right result.
static void pin(int cpu) {
    if (pinned_cpu == cpu)
        return;
    if (pinned_cpu < 0)
        sched_getaffinity(0, sizeof mask_before_pinning, mask_before_pinning.sets);
    CpuMask mask = {0};
    CPU_SET_S(cpu, sizeof mask, mask.sets);
    sched_setaffinity(0, sizeof mask, mask.sets);
    pinned_cpu = cpu;
}

void pool_run(Pool *pool, PoolJob *job, void *context) {
    omp_set_dynamic(false);
#pragma omp parallel num_threads(pool->thread_count)
    {
        assert(omp_get_num_threads() == pool->thread_count);
        const int index = omp_get_thread_num();
        omp_set_num_threads(1); // for libraries that the job calls
        if (pool->cpus)
            pin(pool->cpus[index]);
        job(&pool->workers[index], context);
    }
}

typedef struct {
    PoolTask *task;
    void *context;
    _Atomic Status status;
    Error *error;
} Attempt;

static void attempt(const Worker *worker, void *context) {
    Attempt *shared = context;
    Error error;
    const Status status = shared->task(worker, shared->context, &error);
    Status none_yet = STATUS_OK;
    if (status != STATUS_OK && atomic_compare_exchange_strong(&shared->status, &none_yet, status))
        *shared->error = error;
}

Status pool_try(Pool *pool, PoolTask *task, void *context, Error *error) {
    Attempt shared = {task, context, STATUS_OK, error};
    pool_run(pool, attempt, &shared);
    return shared.status;
}

void pool_leave(void) {
    if (pinned_cpu >= 0)
        sched_setaffinity(0, sizeof mask_before_pinning, mask_before_pinning.sets);
    pinned_cpu = -1;
    omp_pause_resource_all(omp_pause_soft);
}

void pool_barrier(const Worker *worker) {
    barrier_wait(worker->pool->barrier);
}
