// What is asked of Linux is caught here, since what it does with that depends on the file system.
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "engine/files/read_ahead.h"
#include "engine/files/tensor_file.h"
#include "tests/unit.h"

enum {
    MIB = 1 << 20,
    FILE_MIB = 1001,
    WINDOW_MIB = 128,
};

static bool is_warm;
static atomic_size_t populated, dropped;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t preadv2(int descriptor, const struct iovec *parts, int count, off_t offset, int flags) {
    (void)descriptor, (void)parts, (void)count, (void)offset, (void)flags;
    errno = EAGAIN;
    return is_warm ? 1 : -1;
}

int madvise(void *start, size_t size, int advice) {
    if (advice != MADV_POPULATE_READ)
        return (int)syscall(SYS_madvise, start, size, advice);
    populated += size;
    return 0;
}

int posix_fadvise(int descriptor, off_t offset, off_t size, int advice) {
    (void)descriptor, (void)offset;
    dropped += advice == POSIX_FADV_DONTNEED ? size : 0;
    return 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static TensorFile file = {.size = (size_t)FILE_MIB * MIB};

// Read i is the file's MiB i, and read FILE_MIB is the first again.
static ReadAhead *start(bool warm) {
    const StoredTensor tensor = {.bytes = file.size, .file = &file};
    ReadAhead *ahead = read_ahead_create();
    for (size_t i = 0; i <= FILE_MIB; i++)
        read_ahead_add(ahead, &tensor, i % FILE_MIB * MIB, MIB);
    assert_int_equal(read_ahead_count(ahead), FILE_MIB + 1);
    is_warm = warm;
    populated = dropped = 0;
    read_ahead_start(ahead);
    return ahead;
}

static void do_reads(ReadAhead *ahead, int begin, int end) {
    for (int i = begin; i < end; i++) {
        read_ahead_wait(ahead, (Range){i, i + 1});
        read_ahead_done(ahead, (Range){i, i + 1});
    }
}

TEST(a_cold_file_is_fetched_once_and_a_warm_one_not_at_all) {
    for (int warm = 0; warm < 2; warm++) {
        ReadAhead *ahead = start(warm);
        do_reads(ahead, 0, FILE_MIB + 1);
        read_ahead_close(&ahead);
        assert_int_equal(populated, warm ? 0 : file.size);
        assert_int_equal(dropped, 0);
    }
}

TEST(readers_fill_the_window_and_stop_there_as_when_a_load_fails) {
    ReadAhead *ahead = start(false);
    do_reads(ahead, 0, 64);
    while (populated < (size_t)(64 + WINDOW_MIB) * MIB)
        usleep(100);
    read_ahead_close(&ahead);
    assert_int_equal(populated, (64 + WINDOW_MIB) * MIB);
}

TEST(nothing_is_dropped_before_its_last_read) {
    ReadAhead *ahead = start(true);
    do_reads(ahead, 0, 68);
    read_ahead_drop_done(ahead);
    assert_int_equal(dropped, 56 * MIB);
    do_reads(ahead, 68, FILE_MIB);
    assert_int_equal(dropped, (FILE_MIB - 8) * MIB);
    do_reads(ahead, FILE_MIB, FILE_MIB + 1);
    assert_int_equal(dropped, file.size);
    read_ahead_close(&ahead);
}

// The file is empty, as if it had shrunk: touching a mapping of it would be a SIGBUS.
int main(void) {
    FILE *empty = tmpfile();
    file.descriptor = fileno(empty);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cold_file_is_fetched_once_and_a_warm_one_not_at_all),
        cmocka_unit_test(readers_fill_the_window_and_stop_there_as_when_a_load_fails),
        cmocka_unit_test(nothing_is_dropped_before_its_last_read),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    fclose(empty);
    return failures;
}
