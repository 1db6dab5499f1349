// What loading asks Linux to drop from the page cache. The advice is caught here, since what Linux
// does with it depends on the file system.
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "engine/base/log.h"
#include "engine/runtime/internal.h"
#include "engine/runtime/runtime.h"
#include "tests/folder.h"

static _Atomic off_t dropped;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int posix_fadvise(int descriptor, off_t offset, off_t size, int advice) {
    (void)descriptor, (void)offset;
    dropped += advice == POSIX_FADV_DONTNEED ? size : 0;
    return 0;
}

// A machine whose node has a TiB free, until some share of the weights is loaded, and then a KiB.
typedef struct {
    char *root;
    int node;
    double full_from;
} Machine;

static void write_free_memory(const Machine *machine, int kibibytes) {
    char *name = mem_format("sys/devices/system/node/node%d/meminfo", machine->node);
    char *text = mem_format("Node %d MemFree: %d kB\n", machine->node, kibibytes);
    folder_write(machine->root, name, text);
    free(name);
    free(text);
}

static void set_free_memory(void *context, double share) {
    const Machine *machine = context;
    write_free_memory(machine, share < machine->full_from ? 1 << 30 : 1);
}

// In sizes of the file.
static off_t dropped_by_loading(bool is_numa, double full_from) {
    Machine machine = {folder_create(), .full_from = full_from};
    const EngineOptions options = {.model = "tests/fixtures/tiny-dense",
                                   .threads = 1,
                                   .on_progress = set_free_memory,
                                   .progress_context = &machine};
    Runtime runtime = {0};
    assert_ok(runtime_prepare(&runtime, &options, &error));
    Topology *topology = &runtime.settings.topology;
    topology->is_numa = is_numa;
    topology->root = machine.root;
    topology->node_count = 1;
    machine.node = topology->nodes->id;
    set_free_memory(&machine, 0);
    dropped = 0;
    assert_ok(runtime_load(&runtime, &options, &error));
    const int passes = is_numa && full_from == 0 && !runtime.placement->plan.bound
                           ? 2 // without mbind, before too
                           : 1;
    runtime_close(&runtime);
    folder_remove(machine.root);

    struct stat file;
    assert_int_equal(stat("tests/fixtures/tiny-dense/model.safetensors", &file), 0);
    assert_int_equal(dropped % (file.st_size * passes), 0);
    return dropped / (file.st_size * passes);
}

TEST(a_numa_machine_drops_the_files_pages_once_a_node_is_short_of_memory) {
    assert_int_equal(dropped_by_loading(true, 0), 1);
    assert_int_equal(dropped_by_loading(true, 0.5), 1);
}

TEST(they_stay_for_a_restart_if_there_is_room_or_only_one_node) {
    assert_int_equal(dropped_by_loading(true, 2), 0);
    assert_int_equal(dropped_by_loading(false, 0), 0);
}

TEST(only_caches_that_are_not_bound_need_their_memory_free) {
    const EngineOptions options = {.model = "tests/fixtures/tiny-dense", .threads = 1};
    Runtime runtime = {0};
    assert_ok(runtime_prepare(&runtime, &options, &error));
    assert_ok(runtime_load(&runtime, &options, &error));
    Plan *plan = &runtime.placement->plan;
    const Machine machine = {folder_create(), .node = plan->teams->node->id};
    runtime.settings.topology.root = machine.root;
    runtime.capacity.pool_bytes = (size_t)2 << 30;
    write_free_memory(&machine, 1 << 20);
    for (int is_bound = 0; is_bound < 2; is_bound++) {
        plan->bound = is_bound;
        assert_int_equal(sizing_nodes_are_free(&runtime, 0), is_bound);
    }
    runtime_close(&runtime);
    folder_remove(machine.root);
}

int main(void) {
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_numa_machine_drops_the_files_pages_once_a_node_is_short_of_memory),
        cmocka_unit_test(they_stay_for_a_restart_if_there_is_room_or_only_one_node),
        cmocka_unit_test(only_caches_that_are_not_bound_need_their_memory_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
