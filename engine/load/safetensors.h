// The tensors of a checkpoint folder: one model.safetensors, or the shards that an index lists.
// Data is read with pread, not mapped, so a file that shrinks is an error and not a SIGBUS.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/status.h"

typedef struct Safetensors Safetensors;

enum {
    TENSOR_MAX_RANK = 8
};

// Lives as long as its Safetensors.
typedef struct {
    const char *name;
    const char *dtype; // as the format spells it: "BF16", "F32", ...
    int rank;
    size_t shape[TENSOR_MAX_RANK];
    size_t bytes;
    const struct SafetensorsFile *file;
    uint64_t file_offset;
} StoredTensor;

// Opens every shard and checks every header.
Status safetensors_open(const char *folder, Safetensors **tensors, Error *error);

// The same for a single file.
Status safetensors_open_file(const char *path, Safetensors **tensors, Error *error);

void safetensors_close(Safetensors **tensors);

// NULL if there is no such tensor.
const StoredTensor *safetensors_find(const Safetensors *tensors, const char *name);

// Asks Linux to drop the tensor from the page cache.
void safetensors_evict(const StoredTensor *tensor);

// Reads `size` bytes from `offset` within the tensor. Threads may read at once.
Status safetensors_read(const StoredTensor *tensor, size_t offset, size_t size, void *out,
                        Error *error);
