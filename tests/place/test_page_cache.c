// What loading asks Linux to drop from the page cache. The advice is caught here, since what Linux
// does with it depends on the file system.
#include <fcntl.h>
#include <sys/stat.h>

#include "engine/base/log.h"
#include "engine/generate/runtime.h"
#include "tests/unit.h"

static off_t dropped;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int posix_fadvise(int descriptor, off_t offset, off_t size, int advice) {
    (void)descriptor, (void)offset;
    dropped += advice == POSIX_FADV_DONTNEED ? size : 0;
    return 0;
}

// As a share of the file.
static double dropped_by_loading(bool is_numa) {
    const EngineOptions options = {.model = "tests/fixtures/tiny-dense", .threads = 1};
    Runtime runtime = {0};
    assert_ok(runtime_prepare(&runtime, &options, &error));
    runtime.settings.topology.is_numa = is_numa;
    dropped = 0;
    assert_ok(runtime_load(&runtime, &options, &error));
    const int passes =
        is_numa && !runtime.placement->plan.bound ? 2 : 1; // without mbind, before too
    runtime_close(&runtime);

    struct stat file;
    assert_int_equal(stat("tests/fixtures/tiny-dense/model.safetensors", &file), 0);
    return (double)dropped / (double)file.st_size / passes;
}

TEST(a_numa_machine_drops_the_files_pages_and_one_node_keeps_them) {
    const double share = dropped_by_loading(true);
    assert_true(share > 0.95 && share < 1); // all but the header and the small vectors
    assert_true(dropped_by_loading(false) == 0);
}

int main(void) {
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_numa_machine_drops_the_files_pages_and_one_node_keeps_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
