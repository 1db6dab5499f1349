// Takes the place of numa/pool_openmp.c under ThreadSanitizer, which cannot see how libgomp orders
// its threads. Nothing is pinned.
#include <pthread.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "numa/pool.h"

typedef struct {
    pthread_t thread;
    PoolJob *job;
    const Worker *worker;
    void *context;
} Helper;

static void *help(void *argument) {
    const Helper *helper = argument;
    helper->job(helper->worker, helper->context);
    return NULL;
}

void pool_run(Pool *pool, PoolJob *job, void *context) {
    Helper *helpers = mem_alloc(pool->thread_count, sizeof *helpers);
    for (int i = 1; i < pool->thread_count; i++) {
        helpers[i] = (Helper){.job = job, .worker = &pool->workers[i], .context = context};
        if (pthread_create(&helpers[i].thread, NULL, help, &helpers[i]) != 0)
            abort();
    }
    job(pool->workers, context);
    for (int i = 1; i < pool->thread_count; i++)
        pthread_join(helpers[i].thread, NULL);
    free(helpers);
}

void pool_leave(void) {
}

Status pool_check_threads(int threads, Error *error) {
    (void)threads, (void)error;
    return STATUS_OK;
}
