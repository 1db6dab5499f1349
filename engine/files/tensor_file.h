// One open file of tensors, in either container.
#pragma once

#include "engine/base/memory.h"
#include "engine/base/str.h"
#include "engine/files/tensors.h"

typedef struct TensorFile {
    char *path;
    int descriptor;
    uint64_t size;
    uint64_t held; // less than `size` if this is only the header of a file that is elsewhere
    StoredTensor *tensors; // in the order of their data; each points back to this struct
    size_t count;
    Arena names;
} TensorFile;

// Refuses a Git LFS pointer. The container's reader then lists the tensors. Close `file` even on
// failure.
Status tensor_file_open(TensorFile *file, const char *path, Error *error);
void tensor_file_close(TensorFile *file);

Status tensor_file_read(const TensorFile *file, uint64_t offset, size_t size, void *out,
                        Error *error);

// Appends the mark by which tensor_file_open takes `header` for the start of a file of `size`
// bytes. Such a file lists its tensors, and reading one of them is STATUS_IO.
void tensor_file_mark_header(Buffer *header, uint64_t size);

// Parses the header from `head`, the first bytes of a file that is elsewhere. `file` has only its
// size. If `*needed` is within `head`, it is the header's length, and the header is right.
// Otherwise the header is at least that long. An error gives only a cause.
typedef Status HeadParser(TensorFile *file, Str head, size_t *needed, Error *error);

// For the containers' readers, whose checks give only a cause.

// Fails if the tensors' data, which stops at `end`, is not all there.
Status tensor_file_check_end(const TensorFile *file, uint64_t end, Error *error);

// Adds the path and the remedy to the cause of a header's failure. Returns `status`.
Status tensor_file_explain(const TensorFile *file, Status status, Error *error);
