#include <sched.h>
#include <stdatomic.h>

#include "numa/pool.h"
#include "numa/topology.h"
#include "tests/unit.h"

enum {
    THREADS = 7,
    ROUNDS = 500,
};

typedef struct {
    int rounds[THREADS];
    atomic_int mistakes;
} Lockstep;

static void keep_step(const Worker *worker, void *context) {
    Lockstep *shared = context;
    for (int round = 1; round <= ROUNDS; round++) {
        shared->rounds[worker->index] = round;
        pool_barrier(worker);
        for (int i = 0; i < worker->count; i++)
            shared->mistakes += shared->rounds[i] != round;
        pool_barrier(worker);
    }
}

TEST(no_thread_passes_a_barrier_early_whether_it_spins_or_sleeps) {
    for (int crowded = 0; crowded < 2; crowded++) {
        Pool *pool;
        const PoolShape shape = {(int[]){3, THREADS - 3}, 2, NULL, crowded};
        assert_ok(pool_create(&shape, &pool, &error));
        Lockstep shared = {0};
        pool_run(pool, keep_step, &shared);
        assert_int_equal(shared.mistakes, 0);
        assert_int_equal(shared.rounds[THREADS - 1], ROUNDS);
        pool_leave();
        pool_destroy(&pool);
    }
}

static Status fail_unless_pinned(const Worker *worker, void *context, Error *error) {
    cpu_set_t mask;
    sched_getaffinity(0, sizeof mask, &mask);
    if (CPU_COUNT(&mask) == 1 && sched_getcpu() == ((const int *)context)[worker->index])
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "thread %d is not where it belongs", worker->index);
}

TEST(threads_are_pinned_and_the_caller_gets_its_mask_back) {
    cpu_set_t before, after;
    sched_getaffinity(0, sizeof before, &before);
    Topology topology;
    assert_ok(topology_discover(&topology, &error));
    assert_int_equal(topology.cpu_count, CPU_COUNT(&before));

    Pool *pool;
    assert_ok(
        pool_create(&(PoolShape){&topology.core_count, 1, topology.cpus, false}, &pool, &error));
    assert_ok(pool_try(pool, fail_unless_pinned, topology.cpus, &error));
    topology.cpus[0] = -1;
    assert_fails(pool_try(pool, fail_unless_pinned, topology.cpus, &error), STATUS_INVALID,
                 "thread 0");
    pool_leave();
    sched_getaffinity(0, sizeof after, &after);
    assert_true(CPU_EQUAL(&before, &after));
    pool_destroy(&pool);
    topology_free(&topology);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_thread_passes_a_barrier_early_whether_it_spins_or_sleeps),
        cmocka_unit_test(threads_are_pinned_and_the_caller_gets_its_mask_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
