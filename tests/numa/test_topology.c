// Reading machines, and planning threads on them. tests/place has the stranger shapes.
#include <sched.h>

#include "numa/plan.h"
#include "tests/folder.h"

static const Workload workload = {.layers = 40, .heads = 2, .most_slices = 32};

static Topology topology;
static Plan plan;

static void make_plan(TopologyRequest where, PlanRequest request) {
    topology_free(&topology);
    assert_ok(topology_load(&where, &topology, &error));
    assert_ok(plan_create(&topology, &request, workload, STRATEGY_SLICE, &plan, &error));
}

static int forget(void **state) {
    (void)state;
    topology_free(&topology);
    return 0;
}

TEST(a_quota_and_a_mask_leave_three_threads_on_one_node) {
    char *root = folder_create();
    folder_write(root, "proc/self/cgroup", "0::/\n");
    folder_write(root, "sys/fs/cgroup/cpu.max", "350000 100000\n");
    folder_write(root, "sys/fs/cgroup/memory.max", "51539607552\n");
    folder_write(root, "sys/fs/cgroup/memory.current", "0\n");
    folder_write(root, "sys/fs/cgroup/memory.stat", "inactive_file 0\nactive_file 0\n");
    make_plan(
        (TopologyRequest){"pack:2 numa:1 core:32 pu:1", .cpus = {.text = "32-63"}, .root = root},
        (PlanRequest){0});
    assert_int_equal(plan.team_count, 1);
    assert_int_equal(plan.teams[0].node->id, 1);
    assert_int_equal(plan.teams[0].threads, 3);
    assert_true(topology.host_memory == (size_t)48 << 30);
    folder_remove(root);
}

// Linux often numbers CPUs across sockets first, and all second siblings last.
TEST(cores_come_before_their_siblings_however_cpus_are_numbered) {
    const TopologyRequest where = {.description =
                                       "pack:2 numa:1 core:2 pu:2(indexes=0,4,2,6,1,5,3,7)"};
    make_plan(where, (PlanRequest){0});
    assert_memory_equal(topology.nodes[1].cpus, ((int[]){1, 3, 5, 7}), 4 * sizeof(int));
    assert_true(plan.teams[1].threads == 2 && plan.teams[1].cpu_count == 2);
    make_plan(where, (PlanRequest){.threads = 8});
    assert_true(plan.teams[1].threads == 4 && plan.teams[1].cpu_count == 4);
}

TEST(shares_follow_the_cores_to_the_last_panel) {
    make_plan((TopologyRequest){.description = "topologies/2x6980p-snc3.xml"}, (PlanRequest){0});
    assert_int_equal(plan.group_count, 2);
    Range shares[MAX_TEAMS];
    plan_deal(&plan, plan.groups[1].teams, 128, shares);
    assert_memory_equal(shares + 3, ((Range[]){{0, 43}, {43, 86}, {86, 128}}), 3 * sizeof(Range));
}

TEST(this_machine_is_cut_down_to_the_affinity_mask) {
    cpu_set_t before, one;
    sched_getaffinity(0, sizeof before, &before);
    const int cpu = sched_getcpu();
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    make_plan((TopologyRequest){0}, (PlanRequest){0});
    sched_setaffinity(0, sizeof before, &before);
    assert_true(plan.pinned && !plan.crowded && plan.team_count == 1);
    assert_true(plan.teams[0].threads == 1 && plan.teams[0].cpus[0] == cpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quota_and_a_mask_leave_three_threads_on_one_node),
        cmocka_unit_test(cores_come_before_their_siblings_however_cpus_are_numbered),
        cmocka_unit_test(shares_follow_the_cores_to_the_last_panel),
        cmocka_unit_test(this_machine_is_cut_down_to_the_affinity_mask),
    };
    return cmocka_run_group_tests(tests, NULL, forget);
}
