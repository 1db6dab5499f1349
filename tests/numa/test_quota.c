#include <limits.h>

#include "numa/quota.h"
#include "tests/folder.h"

static const char meminfo[] = "MemTotal:  9000 kB\nMemFree:  100 kB\nMemAvailable:    8000 kB\n";

TEST(without_groups_linux_sets_the_limit) {
    char *root = folder_create();
    assert_true(quota_memory_bytes(root) == SIZE_MAX);
    folder_write(root, "proc/meminfo", meminfo);
    assert_int_equal(quota_memory_bytes(root), 8000 * 1024);
    assert_int_equal(quota_total_memory_bytes(root), 9000 * 1024);
    assert_int_equal(quota_cpus(root), INT_MAX);
    folder_remove(root);
}

TEST(v2_takes_the_tightest_ancestor_and_counts_page_cache_as_free) {
    char *root = folder_create();
    folder_write(root, "proc/meminfo", meminfo);
    folder_write(root, "proc/self/cgroup", "0::/slice/unit\n");
    folder_write(root, "sys/fs/cgroup/slice/unit/memory.max", "max\n");
    folder_write(root, "sys/fs/cgroup/slice/unit/cpu.max", "max 100000\n");
    assert_int_equal(quota_memory_bytes(root), 8000 * 1024);
    assert_int_equal(quota_cpus(root), INT_MAX);

    folder_write(root, "sys/fs/cgroup/slice/cpu.max", "250000 100000\n");
    folder_write(root, "sys/fs/cgroup/slice/memory.max", "5000\n");
    folder_write(root, "sys/fs/cgroup/slice/memory.current", "3000\n");
    folder_write(root, "sys/fs/cgroup/slice/memory.stat", "inactive_file 200\nactive_file 30\n");
    assert_int_equal(quota_memory_bytes(root), 2230);
    assert_int_equal(quota_total_memory_bytes(root), 5000);
    assert_int_equal(quota_cpus(root), 2);
    folder_write(root, "sys/fs/cgroup/slice/memory.high", "4000\n");
    assert_int_equal(quota_memory_bytes(root), 1230);
    folder_remove(root);
}

TEST(v1_is_read_at_the_top_in_a_container) {
    char *root = folder_create();
    folder_write(root, "proc/self/cgroup",
                 "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n0::/\n");
    folder_write(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    folder_write(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(quota_cpus(root), INT_MAX);
    folder_write(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    assert_int_equal(quota_cpus(root), 1);

    folder_write(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    folder_write(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
    folder_write(root, "sys/fs/cgroup/memory/memory.stat",
                 "total_inactive_file 200\ntotal_active_file 30\n");
    assert_int_equal(quota_memory_bytes(root), 2230);
    folder_remove(root);
}

TEST(the_tighter_limit_on_address_space_counts) {
    char *root = folder_create();
    folder_write(root, "proc/self/status", "VmSize:\t  30 kB\nVmData:\t  10 kB\n");
    folder_write(root, "proc/self/limits", "Max data size  unlimited  unlimited  bytes\n");
    assert_true(quota_address_bytes(root) == SIZE_MAX);
    folder_write(root, "proc/self/limits", "Max data size  102400  unlimited  bytes\n");
    assert_int_equal(quota_address_bytes(root), 90 * 1024);
    folder_write(root, "proc/self/limits",
                 "Max data size  102400  unlimited  bytes\n"
                 "Max address space  102400  204800  bytes\n");
    assert_int_equal(quota_address_bytes(root), 70 * 1024);
    folder_remove(root);
}

TEST(a_node_counts_its_page_cache_as_free) {
    char *root = folder_create();
    folder_write(root, "sys/devices/system/node/node12/meminfo",
                 "Node 12 MemTotal: 9000 kB\nNode 12 MemFree:  1000 kB\nNode 12 Active: 7 kB\n"
                 "Node 12 Active(file): 200 kB\nNode 12 Inactive(file): 30 kB\n"
                 "Node 12 SReclaimable: 4 kB\n");
    assert_int_equal(quota_node_bytes(root, 12), 1234 * 1024);
    assert_true(quota_node_bytes(root, 1) == SIZE_MAX);
    folder_remove(root);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_groups_linux_sets_the_limit),
        cmocka_unit_test(v2_takes_the_tightest_ancestor_and_counts_page_cache_as_free),
        cmocka_unit_test(v1_is_read_at_the_top_in_a_container),
        cmocka_unit_test(the_tighter_limit_on_address_space_counts),
        cmocka_unit_test(a_node_counts_its_page_cache_as_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
