// Whole-file reads with errors that name the path.
#pragma once

#include "engine/base/str.h"

bool file_exists(const char *path);
bool folder_exists(const char *path);

// Appends a regular file of at most `max_size` bytes to `out`. A missing file is STATUS_NOT_FOUND.
// A Git LFS pointer is refused.
Status file_read(const char *path, size_t max_size, Buffer *out, Error *error);

// Fails if `head`, the first bytes of the file at `path`, show it to be a Git LFS pointer.
Status file_refuse_lfs_pointer(const char *path, Str head, Error *error);
