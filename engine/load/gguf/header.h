// The header of one GGUF file: "GGUF", a version, two counts, the keys, and a record for each
// tensor. The tensors' data follows, in the order of the records, each at an aligned offset.
#pragma once

#include "engine/load/gguf/keys.h"
#include "engine/load/tensor_file.h"

// Opens `file`, and checks all of its header but that its tensors' names are distinct. Close `file`
// and free `keys` even on failure.
Status gguf_file_open(TensorFile *file, const char *path, GgufKeys *keys, Error *error);

// Gives `size` bytes from `offset`, which the file has.
typedef Status GgufReader(const void *context, uint64_t offset, size_t size, void *out,
                          Error *error);

// As gguf_file_open, for a file that is elsewhere: `file` has only its path and its size. Reads up
// to half as much again as the header, and 64 KiB.
Status gguf_header_read(TensorFile *file, GgufReader *read, const void *context, GgufKeys *keys,
                        Error *error);

// Whether the file at `path` starts as a GGUF file does.
bool gguf_has_magic(const char *path);
