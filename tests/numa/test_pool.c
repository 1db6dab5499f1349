// Barriers and exchanges, and the pinning of threads.
#include <sched.h>
#include <stdatomic.h>

#include "numa/exchange.h"
#include "tests/numa/machine.h"
#include "tests/unit.h"

enum {
    MOST_THREADS = 64,
    SUMS = 100,
};

static const Workload sliceable = {.layers = 1, .heads = 6, .most_slices = 6};

typedef struct {
    int rounds;
    int marks[MOST_THREADS];
    Exchange exchange;
    float buffers[3][2][SUMS], group_sums[3][SUMS];
    atomic_int mistakes;
} Shared;

// Sleeping waiters get many rounds. Spinning ones get few, since they share the CPUs too.
static void run_on(const char *machine, PoolJob *job) {
    Topology topology = {0};
    machine_of(machine, &topology);
    for (int crowded = 0; crowded < 2; crowded++) {
        Plan plan;
        assert_ok(
            plan_create(&topology, &(PlanRequest){0}, sliceable, STRATEGY_SLICE, &plan, &error));
        plan.crowded = crowded;
        Pool *pool = pool_create(&plan, plan.replicas[0]);
        Shared shared = {.rounds = crowded ? 200 : 10, .exchange.group_count = plan.group_count};
        for (int i = 0; i < 2 * plan.group_count; i++)
            shared.exchange.buffers[i / 2][i % 2] = shared.buffers[i / 2][i % 2];
        pool_run(pool, job, &shared);
        assert_int_equal(shared.mistakes, 0);
        assert_int_equal(shared.marks[pool->thread_count - 1], shared.rounds);
        pool_leave();
        pool_destroy(&pool);
    }
    topology_free(&topology);
}

// Groups pass different numbers of their own barriers between those that all pass.
static void keep_step(const Worker *worker, void *context) {
    Shared *shared = context;
    const int first = worker->index - worker->group_rank;
    for (int round = 1; round <= shared->rounds; round++) {
        for (int lap = 0; lap < (round + worker->group) % 3; lap++) {
            shared->marks[worker->index] = -round - lap;
            worker_wait(worker, SCOPE_GROUP);
            for (int i = first; i < first + worker->group_size; i++)
                shared->mistakes += shared->marks[i] != -round - lap;
            worker_wait(worker, SCOPE_GROUP);
        }
        shared->marks[worker->index] = round;
        worker_wait(worker, SCOPE_ALL);
        for (int i = 0; i < worker->count; i++)
            shared->mistakes += shared->marks[i] != round;
        worker_wait(worker, SCOPE_ALL);
    }
}

TEST(no_thread_passes_a_barrier_early) {
    run_on("1", keep_step);
    run_on("2", keep_step);
    run_on("9,1,2/3,9", keep_step);
    run_on("1/1/1", keep_step);
}

// Group g adds (g + 1) * round to each sum. Nothing but the exchange keeps the groups in step.
static void add_up(const Worker *worker, Shared *shared, bool is_private) {
    const int groups = shared->exchange.group_count;
    float own_sums[SUMS] = {0}, *sums = is_private ? own_sums : shared->group_sums[worker->group];
    for (int round = 1, expected = 0; round <= shared->rounds; round++) {
        float *partial = exchange_buffer(&shared->exchange, worker, round % 2);
        for (int i = worker->group_rank; i < SUMS; i += worker->group_size)
            partial[i] = (float)((worker->group + 1) * round);
        worker_wait(worker, SCOPE_ALL);
        if (is_private) {
            exchange_add_private(&shared->exchange, round % 2, sums, SUMS);
        } else {
            exchange_add_shared(&shared->exchange, worker, round % 2, sums, SUMS);
            worker_wait(worker, SCOPE_GROUP);
        }

        expected += round * groups * (groups + 1) / 2;
        for (int i = 0; i < SUMS; i++)
            shared->mistakes += sums[i] != (float)expected;
        shared->marks[worker->index] = round;
    }
}

static void add_up_shared(const Worker *worker, void *context) {
    add_up(worker, context, false);
}

static void add_up_private(const Worker *worker, void *context) {
    add_up(worker, context, true);
}

TEST(every_group_gets_the_whole_sum) {
    run_on("2,1/1,2", add_up_shared);
    run_on("2,1/1,2", add_up_private);
    run_on("9/9/9", add_up_shared);
    run_on("1/1/1", add_up_private);
}

static Status fail_unless_pinned(const Worker *worker, void *context, Error *error) {
    const Team *team = &((const Plan *)context)->teams[worker->team];
    cpu_set_t mask;
    sched_getaffinity(0, sizeof mask, &mask);
    if (CPU_COUNT(&mask) == 1 && sched_getcpu() == team->cpus[worker->rank])
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "thread %d is not where it belongs", worker->index);
}

TEST(threads_are_pinned_and_the_caller_gets_its_mask_back) {
    cpu_set_t before, after;
    sched_getaffinity(0, sizeof before, &before);
    Topology topology;
    Plan plan;
    assert_ok(topology_load(&(TopologyRequest){0}, &topology, &error));
    topology.cpu_quota = INT_MAX;
    assert_ok(plan_create(&topology, &(PlanRequest){0}, sliceable, STRATEGY_SLICE, &plan, &error));
    Pool *pool = pool_create(&plan, plan.replicas[0]);

    assert_ok(pool_try(pool, fail_unless_pinned, &plan, &error));
    Plan other = plan;
    other.teams[0].cpus = (int[MAX_THREADS]){-1};
    assert_fails(pool_try(pool, fail_unless_pinned, &other, &error), STATUS_INVALID,
                 "is not where");
    pool_leave();
    sched_getaffinity(0, sizeof after, &after);
    assert_true(CPU_EQUAL(&before, &after));
    pool_destroy(&pool);
    topology_free(&topology);
}

// An argument is a pattern of tests to leave out.
int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_skip_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_thread_passes_a_barrier_early),
        cmocka_unit_test(every_group_gets_the_whole_sum),
        cmocka_unit_test(threads_are_pinned_and_the_caller_gets_its_mask_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
