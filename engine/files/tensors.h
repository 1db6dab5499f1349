// The tensors of a model: one model.safetensors, the shards that an index lists, or the parts of a
// GGUF file.
// Data is read with pread, not mapped, so a file that shrinks is an error and not a SIGBUS.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/base/status.h"

typedef struct Tensors Tensors;

enum {
    TENSOR_MAX_RANK = 8
};

// Lives as long as its Tensors.
typedef struct {
    const char *name;
    const char *dtype; // as the format spells it: "BF16", "F8_E4M3", "Q4_K", ...
    int rank;
    size_t shape[TENSOR_MAX_RANK]; // slowest first, in either format
    size_t bytes;
    const struct TensorFile *file;
    uint64_t file_offset;
    size_t index; // for tensors_at
} StoredTensor;

// Opens every file and checks every header. `model` is a folder or a GGUF file.
Status tensors_open(const char *model, Tensors **tensors, Error *error);

// The same for a single safetensors file.
Status tensors_open_file(const char *path, Tensors **tensors, Error *error);

void tensors_close(Tensors **tensors);

// NULL if there is no such tensor.
const StoredTensor *tensors_find(const Tensors *tensors, const char *name);

// All of them, in no promised order.
size_t tensors_count(const Tensors *tensors);
const StoredTensor *tensors_at(const Tensors *tensors, size_t index);

bool tensors_are_gguf(const Tensors *tensors);

// False before the download, when only the file's header is here.
bool tensor_has_data(const StoredTensor *tensor);

// Reads `size` bytes from `offset` within the tensor. Threads may read at once.
Status tensor_read(const StoredTensor *tensor, size_t offset, size_t size, void *out, Error *error);
