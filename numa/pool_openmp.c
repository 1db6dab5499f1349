// The part of the pool that starts and pins threads. ThreadSanitizer cannot see into OpenMP, so the
// tests link another one in its place.
#include <assert.h>
#include <omp.h>
#include <sched.h>

#include "numa/simulator.h"

Status pool_check_threads(int threads, Error *error) {
    if (threads <= omp_get_thread_limit())
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "OMP_THREAD_LIMIT allows %d of the %d threads; unset it or lower --threads",
                omp_get_thread_limit(), threads);
}

typedef struct {
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
} CpuMask;

static _Thread_local const Worker *pinned_as;
static _Thread_local CpuMask mask_before_pinning;

// With fewer threads than cores, the rest of the node is someone else's, and Linux knows better
// which cores are free. A thread that cannot be pinned still computes the right result.
static void pin(const Worker *worker, const Team *team) {
    if (pinned_as == worker)
        return;
    if (!pinned_as)
        sched_getaffinity(0, sizeof mask_before_pinning, mask_before_pinning.sets);
    CpuMask mask = {0};
    for (int i = 0; i < team->cpu_count; i++)
        if (team->threads != team->cpu_count || i == worker->rank)
            CPU_SET_S(team->cpus[i], sizeof mask, mask.sets);
    sched_setaffinity(0, sizeof mask, mask.sets);
    pinned_as = worker;
}

void pool_run(Pool *pool, PoolJob *job, void *context) {
    if (pool->simulator) {
        simulator_run(pool->simulator, job, context);
        return;
    }
    omp_set_dynamic(false);
    omp_set_max_active_levels(1);
#pragma omp parallel num_threads(pool->thread_count)
    {
        assert(omp_get_num_threads() == pool->thread_count);
        const Worker *worker = &pool->workers[omp_get_thread_num()];
        omp_set_num_threads(1); // for libraries that the job calls
        if (pool->plan->pinned)
            pin(worker, &pool->plan->teams[worker->team]);
        job(worker, context);
    }
}

void pool_leave(void) {
    if (pinned_as)
        sched_setaffinity(0, sizeof mask_before_pinning, mask_before_pinning.sets);
    pinned_as = NULL;
    omp_pause_resource_all(omp_pause_soft);
}
