#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_exists(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && !S_ISDIR(about.st_mode);
}

bool folder_exists(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

Status file_refuse_lfs_pointer(const char *path, Str head, Error *error) {
    if (str_starts_with(head, STR("version https://git-lfs")))
        return FAIL(error, STATUS_INVALID,
                    "%s is a Git LFS pointer, not the file itself; run `git lfs pull` in its "
                    "folder, or give the model's Hub id",
                    path);
    return STATUS_OK;
}

static Status read_all(int descriptor, const char *path, size_t max_size, Buffer *out,
                       Error *error) {
    struct stat about;
    if (fstat(descriptor, &about) != 0 || !S_ISREG(about.st_mode))
        return FAIL(error, STATUS_INVALID, "%s is not a regular file; check the path", path);

    // Files under /proc report no size, so read until the end.
    const size_t start = out->size;
    char piece[8192];
    for (ssize_t size; (size = read(descriptor, piece, sizeof piece)) != 0;) {
        if (size < 0 && errno == EINTR)
            continue;
        if (size < 0)
            return FAIL(error, STATUS_IO, "cannot read %s: %s; check the disk", path,
                        strerror(errno));
        if (out->size - start + (size_t)size > max_size)
            return FAIL(error, STATUS_INVALID,
                        "%s is larger than %zu bytes; check that it is the right file", path,
                        max_size);
        buffer_append(out, (Str){piece, (size_t)size});
    }
    return file_refuse_lfs_pointer(path, str_slice(buffer_str(out), start, out->size), error);
}

Status file_read(const char *path, size_t max_size, Buffer *out, Error *error) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0 && errno == ENOENT)
        return FAIL(error, STATUS_NOT_FOUND,
                    "%s is missing; check the path, or download the file again", path);
    if (descriptor < 0)
        return FAIL(error, STATUS_IO, "cannot open %s: %s; check the path and its permissions",
                    path, strerror(errno));
    const Status status = read_all(descriptor, path, max_size, out, error);
    close(descriptor);
    return status;
}
