#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/memory.h"
#include "engine/base/path.h"

bool file_exists(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && !S_ISDIR(about.st_mode);
}

bool folder_exists(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool path_stays_inside(Str path) {
    for (size_t begin = 0, end = 0; end <= path.size; end++) {
        if (end < path.size && path.data[end] != '/')
            continue;
        const Str part = str_slice(path, begin, end);
        if (part.size == 0 || STR_IS_ANY(part, ".", ".."))
            return false;
        begin = end + 1;
    }
    return !memchr(path.data, '\0', path.size);
}

Status file_open(const char *path, int *descriptor, uint64_t *size, Error *error) {
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // a FIFO must not block us
    if (*descriptor < 0 && errno == ENOENT)
        return FAIL(error, STATUS_NOT_FOUND,
                    "%s is missing; check the path, or download the file again", path);
    if (*descriptor < 0)
        return FAIL(error, STATUS_IO, "cannot open %s: %s; check the path and its permissions",
                    path, strerror(errno));
    struct stat about;
    if (fstat(*descriptor, &about) != 0 || !S_ISREG(about.st_mode)) {
        close(*descriptor);
        *descriptor = -1;
        return FAIL(error, STATUS_INVALID, "%s is not a regular file; check the path", path);
    }
    *size = (uint64_t)about.st_size;
    return STATUS_OK;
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
    int descriptor;
    uint64_t size;
    TRY(file_open(path, &descriptor, &size, error));
    const Status status = read_all(descriptor, path, max_size, out, error);
    close(descriptor);
    return status;
}

Status file_read_named(const char *path, size_t max_size, Buffer *out, Error *error) {
    const Status status = file_read(path, max_size, out, error);
    if (status != STATUS_NOT_FOUND)
        return status;
    AUTO_FREE char *remedy = path_remedy(path);
    return FAIL(error, status, "cannot open %.300s: %s; %s", path, strerror(ENOENT), remedy);
}

bool file_make_parents(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (!folder_exists(path) && mkdir(path, 0777) != 0 && errno != EEXIST)
            return false;
    }
    return true;
}

bool file_replace(const char *path, char *draft, Str contents) {
    const int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0)
        return false;
    fchmod(descriptor, 0644);
    errno = ENOSPC; // a short write sets none
    const bool written =
        write(descriptor, contents.data, contents.size) == (ssize_t)contents.size &&
        fdatasync(descriptor) == 0;
    if (close(descriptor) == 0 && written && rename(draft, path) == 0)
        return true;
    const int cause = errno;
    unlink(draft);
    errno = cause;
    return false;
}
