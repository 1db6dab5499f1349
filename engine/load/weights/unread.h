// Refuses a checkpoint with tensors that the model has no place for, and would be wrong without.
#pragma once

#include "engine/load/weights/sources.h"

// Which of a checkpoint's tensors are read. It is empty for random weights.
typedef struct {
    const Tensors *tensors;
    bool *is_read; // by StoredTensor's index
} UsedTensors;

UsedTensors used_tensors_create(const Checkpoint *checkpoint);
void used_tensors_free(UsedTensors *used);
void used_tensors_add(UsedTensors *used, const StoredMatrix *matrix);

// Of the language model's layers, and in GGUF of the whole file.
Status unread_check_text(const Sources *sources, const Checkpoint *checkpoint,
                         const ModelConfig *config, Error *error);

// Of all that is under `root`.
Status unread_check_tower(const UsedTensors *used, const char *root, int layer_count, Error *error);
