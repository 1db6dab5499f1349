// The simulator's clock and counts, against cases that can be worked out by hand.
#include "numa/deal.h"
#include "numa/simulator.h"
#include "tests/numa/machine.h"
#include "tests/unit.h"

static const Workload sliceable = {.layers = 1, .heads = 2, .most_slices = 2};
static char weights[1]; // only their addresses count

// A core reads 10 GB/s, and a node 4.4 for each of its cores. The job gets a tracked region.
static SimulatorReport simulate(const char *machine, SimulatorSettings settings, PoolJob *job) {
    Topology topology = {0};
    machine_of(machine, &topology);
    Plan plan;
    assert_ok(plan_create(&topology, &(PlanRequest){0}, sliceable, STRATEGY_SLICE, &plan, &error));
    Pool *pool = pool_create(&plan, plan.replicas[0]);
    Region region = {.used = 1};
    assert_ok(region_map(&region, (Home){.node = ANY_NODE}, "a test", &error));
    Simulator *simulator;
    settings.core_bandwidth = CORE_BANDWIDTH;
    settings.last_label = MAX_LABELS - 1;
    assert_ok(simulator_create(pool, &settings, &simulator, &error));
    simulator_track(simulator, &region);
    pool_run(pool, job, region.base);
    const SimulatorReport report = *simulator_report(simulator);
    simulator_destroy(&simulator);
    region_unmap(&region);
    pool_destroy(&pool);
    topology_free(&topology);
    return report;
}

#define assert_micros(seconds, expected) assert_true(fabs((seconds)*1e6 - (expected)) < 0.01)

static void end_phase(const Worker *worker, Scope scope, int label) {
    worker_arrive(worker, scope, label);
    worker_await(worker);
}

// Apart from every other's.
static Interval weights_of(int index, size_t bytes) {
    const uintptr_t begin = (uintptr_t)weights + ((uintptr_t)index << 32);
    return (Interval){begin, begin + bytes};
}

static void compute_by_index(const Worker *worker, void *context) {
    (void)context;
    core_compute(1e-6 * (worker->index + 1));
    end_phase(worker, SCOPE_ALL, 0);
}

TEST(a_phase_takes_as_long_as_its_slowest_thread_and_its_barrier) {
    const SimulatorReport report = simulate("2/2", (SimulatorSettings){0}, compute_by_index);
    assert_micros(report.phases[0].seconds, 4 + 6);
    assert_micros(report.phases[0].mean.seconds, 2.5);
    assert_micros(report.phases[0].most.seconds, (2 + 4) / 2.0);
    assert_int_equal(report.cross_socket_barriers, 2);

    const SimulatorSettings slow = {.slow_thread = 2, .slowdown = 2};
    assert_micros(simulate("2/2", slow, compute_by_index).phases[0].seconds, 6 + 6);
}

static void read_weights(const Worker *worker, void *context) {
    (void)context;
    core_stream(weights_of(worker->index, 440000), 0);
    end_phase(worker, SCOPE_ALL, 0);
    if (worker->index == 0)
        core_stream(weights_of(8, 440000), 0);
    end_phase(worker, SCOPE_ALL, 1);
    core_stream(weights_of(16 + worker->index, worker->index == 0 ? 880000 : 440000), 0);
    end_phase(worker, SCOPE_ALL, 2);
    core_stream(weights_of(24 + worker->index, 440000), 150e-6);
    end_phase(worker, SCOPE_ALL, 3);
    core_stream(weights_of(32, 440000), 0);
    end_phase(worker, SCOPE_ALL, 4);
    core_update(weights_of(40 + worker->index, 440000), 0);
    core_update(weights_of(40 + worker->index, 440000), 1e-6);
    end_phase(worker, SCOPE_ALL, 5);
}

TEST(threads_share_their_nodes_bandwidth) {
    const SimulatorReport report = simulate("4", (SimulatorSettings){0}, read_weights);
    const double barrier = 2.0 * 2 / 7;
    assert_micros(report.phases[0].seconds, 100 + barrier);
    assert_micros(report.phases[1].seconds, 44 + barrier);       // one alone
    assert_micros(report.phases[2].seconds, 100 + 44 + barrier); // all, and then one alone
    assert_micros(report.phases[3].seconds, 150 + barrier);      // arithmetic hides reading
    assert_micros(report.phases[4].seconds, 44 + barrier);       // all read the same
    assert_micros(report.phases[5].seconds, 201 + barrier);      // there and back, once
    assert_true(report.phases[2].most.bytes == 880000 && report.phases[2].mean.bytes == 550000);
}

static void prefetch_then_read(const Worker *worker, void *context) {
    (void)context;
    const Interval next = weights_of(worker->index, 400000);
    core_compute(worker->index == 0 ? 4e-6 : 0);
    worker_arrive(worker, SCOPE_ALL, 0);
    worker_prefetch(worker, next);
    worker_await(worker);
    if (worker->index == 4)
        core_stream(next, 0);
    end_phase(worker, SCOPE_ALL, 1);
    if (worker->index == 0)
        core_stream(next, 0);
    end_phase(worker, SCOPE_ALL, 2);
}

// Four threads fetch for 10 us at 4.4 GB/s each. The last to arrive fetches nothing.
TEST(a_waiting_thread_fetches_until_its_barrier_opens) {
    const SimulatorReport report = simulate("4/4", (SimulatorSettings){0}, prefetch_then_read);
    assert_micros(report.phases[0].seconds, 4 + 6);
    assert_micros(report.phases[1].seconds, (400000 - 44000) / 1e4 + 6);
    assert_micros(report.phases[2].seconds, 40 + 6);
}

static void pass_lines(const Worker *worker, void *context) {
    char *lines = context;
    core_write(interval_of(lines + 10 * CACHE_LINE * worker->index, 10 * CACHE_LINE));
    end_phase(worker, SCOPE_ALL, 0);
    for (int end = 20; end <= 100 && worker->index == 0; end += 40)
        core_read(interval_of(lines + 1, end * CACHE_LINE - 2));
    end_phase(worker, SCOPE_ALL, 1);
}

TEST(a_line_counts_once_and_by_who_wrote_it) {
    const SimulatorReport report = simulate("2,2/2,2", (SimulatorSettings){0}, pass_lines);
    const double *lines = report.phases[1].mean.lines;
    assert_true(8 * lines[FROM_CORE] == 10 && 8 * lines[FROM_NODE] == 20 &&
                8 * lines[FROM_SOCKET] == 40);
    assert_micros(report.phases[1].seconds, 10 * 0.006 + 20 * 0.010 + 40 * 0.016 + 6);
}

static void deal_units(const Worker *worker, void *context) {
    (void)context;
    Task task;
    TaskList list = {.items = &task, .most_chunks = MAX_CHUNKS};
    tasks_add(&list, (Task){.units = 4 * 32, .unit_cost = 1 << 20});
    for (Deal deal = deal_in_team(worker, &list); deal_next(&deal);)
        core_compute(100e-6 * range_size(deal.units));
    end_phase(worker, SCOPE_ALL, 0);

    list = (TaskList){.items = &task, .most_chunks = MAX_CHUNKS};
    tasks_add(&list, (Task){.units = 3, .unit_cost = 1 << 20});
    for (Deal deal = deal_in_team(worker, &list); deal_next(&deal);)
        core_compute(1000e-6 * range_size(deal.units));
    end_phase(worker, SCOPE_ALL, 1);
}

// Three and a half threads take 3,657 us, and then the slow one leaves its unit to the idle one.
TEST(the_others_stand_in_for_a_slow_thread) {
    for (int slow = 0; slow < 4; slow++) {
        const SimulatorSettings settings = {.slow_thread = slow, .slowdown = 2};
        const SimulatorReport report = simulate("4", settings, deal_units);
        assert_in_range(report.phases[0].seconds * 1e6, 3657, 3657 + 200);
        assert_in_range(report.phases[1].seconds * 1e6, 1000, 1020);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_phase_takes_as_long_as_its_slowest_thread_and_its_barrier),
        cmocka_unit_test(threads_share_their_nodes_bandwidth),
        cmocka_unit_test(a_waiting_thread_fetches_until_its_barrier_opens),
        cmocka_unit_test(a_line_counts_once_and_by_who_wrote_it),
        cmocka_unit_test(the_others_stand_in_for_a_slow_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
