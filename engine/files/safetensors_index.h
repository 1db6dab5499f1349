// model.safetensors.index.json, which says what shard holds each tensor.
#pragma once

#include "engine/base/json.h"

#define SAFETENSORS_INDEX_NAME "model.safetensors.index.json"
#define SAFETENSORS_SINGLE_NAME "model.safetensors"

typedef struct {
    Json *root;
    const Json *weight_map; // tensor name -> shard name
    const char **shards;    // sorted, distinct, and all paths that stay inside the model's folder
    size_t shard_count;
} SafetensorsIndex;

// On failure there is nothing to free.
Status safetensors_index_read(const char *folder, SafetensorsIndex *index, Error *error);
void safetensors_index_free(SafetensorsIndex *index);

// Whether these names alone show that all of the files are one model's shards: model.safetensors,
// or one whole series such as NAME-00001-of-00014.safetensors, and perhaps files for the MTP head
// and the vision tower. The names are distinct.
bool safetensors_are_one_model(char *const *names, size_t count);

// The position in `shards` of the shard that `entry`, a member of `weight_map`, names.
size_t safetensors_index_shard_of(const SafetensorsIndex *index, const Json *entry);
