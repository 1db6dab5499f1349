// A temporary folder for a test's files.
#pragma once

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "engine/base/memory.h"
#include "tests/unit.h"

static inline char *folder_create(void) {
    const char *parent = getenv("TMPDIR");
    char *folder = mem_format("%s/tessera-test-XXXXXX", parent ? parent : P_tmpdir);
    assert_non_null(mkdtemp(folder));
    return folder;
}

// Makes the folders that `name` leads through.
static inline void folder_write(const char *folder, const char *name, const char *text) {
    char *path = mem_format("%s/%s", folder, name);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
    FILE *file = fopen(path, "wbe");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
    free(path);
}

static inline int folder_remove_entry(const char *path, const struct stat *about, int type,
                                      struct FTW *at) {
    (void)about, (void)type, (void)at;
    return remove(path);
}

// With all that it holds. Frees the name.
static inline void folder_remove(char *folder) {
    assert_int_equal(nftw(folder, folder_remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
    free(folder);
}
