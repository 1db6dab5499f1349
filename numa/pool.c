#include "numa/pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "numa/simulator.h"

Pool *pool_create(const Plan *plan, Range groups) {
    const int count = plan_threads(plan, plan_teams(plan, groups));
    Pool *pool = mem_alloc(1, sizeof *pool);
    *pool = (Pool){plan, barrier_create(plan, groups), mem_alloc(count, sizeof(Worker)),
                   mem_alloc_aligned(count, sizeof(Queue)), .thread_count = count};

    Worker next = {.barrier = pool->barrier, .count = count};
    for (; next.group < range_size(groups); next.group++) {
        const Range teams = plan->groups[groups.begin + next.group].teams;
        next.group_rank = 0;
        next.group_size = plan_threads(plan, teams);
        for (next.team = teams.begin; next.team < teams.end; next.team++) {
            next.team_size = plan->teams[next.team].threads;
            for (next.rank = 0; next.rank < next.team_size; next.rank++, next.group_rank++) {
                next.queue = &pool->queues[next.index];
                pool->workers[next.index] = next;
                next.index++;
            }
        }
    }
    return pool;
}

void pool_destroy(Pool **pool) {
    if (!*pool)
        return;
    barrier_destroy((*pool)->barrier);
    free((*pool)->workers);
    free((*pool)->queues);
    free(*pool);
    *pool = NULL;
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

void worker_arrive(const Worker *worker, Scope scope, int label) {
    if (is_simulated())
        core_arrive(scope, label);
    else
        barrier_arrive(worker->barrier, worker->index, scope);
}

void worker_await(const Worker *worker) {
    if (is_simulated())
        core_await();
    else
        barrier_await(worker->barrier, worker->index);
}

bool worker_may_prefetch(const Worker *worker) {
    return is_simulated() ? core_may_prefetch() : barrier_is_closed(worker->barrier, worker->index);
}

size_t worker_prefetch(const Worker *worker, Interval interval) {
    enum {
        BURST = 16 * CACHE_LINE // about as much as a core can have on its way
    };
    if (is_simulated())
        return core_prefetch(interval);
    uintptr_t at = interval.begin;
    while (at < interval.end && barrier_is_closed(worker->barrier, worker->index))
        for (const uintptr_t end = MIN(at + BURST, interval.end); at < end; at += CACHE_LINE)
            __builtin_prefetch((const void *)at, 0, 2); // NOLINT(performance-no-int-to-ptr)
    return MIN(at, interval.end) - interval.begin;
}
