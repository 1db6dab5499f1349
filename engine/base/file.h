// Whole files: reads with errors that name the path, and writes that cannot be seen half done.
#pragma once

#include "engine/base/str.h"

bool file_exists(const char *path);
bool folder_exists(const char *path);

// Whether `path` is relative, and free of NULs and of empty, "." and ".." components.
bool path_stays_inside(Str path);

// Opens a regular file for reading. A missing file is STATUS_NOT_FOUND. On failure `*descriptor`
// is -1.
Status file_open(const char *path, int *descriptor, uint64_t *size, Error *error);

// Appends a regular file of at most `max_size` bytes to `out`. A missing file is STATUS_NOT_FOUND.
// A Git LFS pointer is refused.
Status file_read(const char *path, size_t max_size, Buffer *out, Error *error);

// The same for a path that the user typed: if it is missing, the error names the nearest that is
// not.
Status file_read_named(const char *path, size_t max_size, Buffer *out, Error *error);

// Fails if `head`, the first bytes of the file at `path`, show it to be a Git LFS pointer.
Status file_refuse_lfs_pointer(const char *path, Str head, Error *error);

// These two leave the cause of a failure in errno.

// Makes every folder that a slash follows in `path`. On failure, `path` is cut short to that
// folder.
bool file_make_parents(char *path);

// Readers see the old contents or the new, which all may read. `draft` is a template for mkstemp.
bool file_replace(const char *path, char *draft, Str contents);
