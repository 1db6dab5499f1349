// Barriers, the dealing of work, and the pinning of threads.
#include <sched.h>
#include <stdatomic.h>

#include "engine/base/random.h"
#include "numa/deal.h"
#include "tests/numa/machine.h"
#include "tests/unit.h"

enum {
    MOST_THREADS = 64,
    TASKS = 12,
    MOST_UNITS = 300,
};

static const Workload sliceable = {.layers = 1, .heads = 6, .most_slices = 6};

typedef struct {
    int rounds;
    int marks[MOST_THREADS];
    struct {
        int runs, chunk; // how often a unit ran, and in which chunk
    } units[MAX_TEAMS / 8][TASKS][MOST_UNITS];
    atomic_bool is_drained;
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
        static Shared shared;
        shared = (Shared){.rounds = crowded ? 200 : 10};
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

static TaskList random_tasks(Task *tasks, int round) {
    Random random = {round};
    TaskList list = {.items = tasks, .most_chunks = round % 5 * MAX_CHUNKS / 4};
    for (int id = 0, count = round % (TASKS + 1); id < count; id++)
        tasks_add(&list, (Task){id, .units = random_below(&random, MOST_UNITS >> round % 7),
                                .granule = random_below(&random, 4),
                                .unit_cost = 1 + random_below(&random, 1 << 20),
                                .setup = random_below(&random, 3) << 19});
    if (round % 3 == 0 && list.count > 0)
        tasks_fit(&list, list.count / 2, 1 + random_below(&random, 1 << 24));
    return list;
}

// Deals each list twice, once with a late thread. The first of a team checks.
static void deal_twice(const Worker *worker, void *context) {
    Shared *shared = context;
    for (int round = 1; round <= shared->rounds; round++) {
        Task tasks[TASKS];
        const TaskList list = random_tasks(tasks, round);
        for (int lap = 0; lap < 2; lap++) {
            if (lap == 1 && worker->rank == round % worker->team_size)
                sched_yield();
            for (Deal deal = deal_in_team(worker, &list); deal_next(&deal);) {
                shared->mistakes += deal.units.begin % deal.task->granule != 0;
                for (int unit = deal.units.begin; unit < deal.units.end; unit++) {
                    int *chunk = &shared->units[worker->team][deal.task->id][unit].chunk;
                    shared->mistakes += lap == 1 && *chunk != deal.owner * MAX_CHUNKS + deal.chunk;
                    *chunk = deal.owner * MAX_CHUNKS + deal.chunk;
                    shared->units[worker->team][deal.task->id][unit].runs++;
                }
            }
            worker_wait(worker, SCOPE_GROUP);
        }
        for (const Task *task = tasks; task < tasks + list.count && worker->rank == 0; task++) {
            for (int unit = 0; unit < MOST_UNITS; unit++) {
                int *runs = &shared->units[worker->team][task->id][unit].runs;
                shared->mistakes += *runs != (unit < task->units ? 2 : 0);
                *runs = 0;
            }
        }
        worker_wait(worker, SCOPE_GROUP);
        shared->marks[worker->index] = round;
    }
}

TEST(each_unit_runs_once_and_always_in_the_same_chunk) {
    run_on("1", deal_twice);
    run_on("2", deal_twice);
    run_on("9,1,2/3,5", deal_twice);
}

// The second thread does not start until the first has run out of work.
static void leave_all_to_the_first(const Worker *worker, void *context) {
    Shared *shared = context;
    Task task;
    TaskList list = {.items = &task, .most_chunks = MAX_CHUNKS};
    tasks_add(&list, (Task){.units = 100, .unit_cost = 1 << 20});
    while (worker->rank > 0 && !shared->is_drained)
        sched_yield();
    int units = 0;
    for (Deal deal = deal_in_team(worker, &list); deal_next(&deal);)
        units += range_size(deal.units);
    shared->is_drained = true;
    shared->mistakes += units != (worker->rank == 0 ? 100 : 0);
    shared->marks[worker->index] = shared->rounds;
}

TEST(a_stragglers_work_is_taken_over) {
    run_on("2", leave_all_to_the_first);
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
        cmocka_unit_test(each_unit_runs_once_and_always_in_the_same_chunk),
        cmocka_unit_test(a_stragglers_work_is_taken_over),
        cmocka_unit_test(threads_are_pinned_and_the_caller_gets_its_mask_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
