// Gathers a checkpoint's files, and finds tensors by name.
#include "engine/load/tensors.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "engine/base/file.h"
#include "engine/load/safetensors_file.h"
#include "engine/load/safetensors_index.h"

// Open addressing, at most half full.
typedef struct {
    const StoredTensor **slots;
    size_t slot_count;
} NameTable;

typedef struct {
    SafetensorsFile file;
    NameTable names;
} Shard;

struct Tensors {
    Shard *shards;
    size_t shard_count;
    NameTable names; // of all shards
};

static NameTable table_create(size_t tensor_count) {
    const size_t slot_count = 2 * tensor_count + 1;
    return (NameTable){mem_alloc(slot_count, sizeof(const StoredTensor *)), slot_count};
}

// The slot that holds `name`, or the empty one where it belongs.
static const StoredTensor **table_slot(const NameTable *table, const char *name) {
    size_t at = XXH3_64bits(name, strlen(name)) % table->slot_count;
    while (table->slots[at] && strcmp(table->slots[at]->name, name) != 0)
        at = (at + 1) % table->slot_count;
    return &table->slots[at];
}

// False if the name is taken.
static bool table_add(NameTable *table, const StoredTensor *tensor) {
    const StoredTensor **slot = table_slot(table, tensor->name);
    if (*slot)
        return false;
    *slot = tensor;
    return true;
}

static Status add_shard(Tensors *tensors, const char *path, Error *error) {
    Shard *shard = &tensors->shards[tensors->shard_count++];
    TRY(safetensors_file_open(&shard->file, path, error));
    shard->names = table_create(shard->file.count);
    for (size_t i = 0; i < shard->file.count; i++)
        if (!table_add(&shard->names, &shard->file.tensors[i]))
            return FAIL(error, STATUS_INVALID,
                        "%s: tensor %.160s appears twice; delete the file and download it again",
                        path, shard->file.tensors[i].name);
    return STATUS_OK;
}

// Where two shards hold one name, the index decides. A tensor that it omits is still found.
static Status merge_names(Tensors *tensors, const SafetensorsIndex *index, Error *error) {
    size_t total = 0;
    for (size_t i = 0; i < tensors->shard_count; i++)
        total += tensors->shards[i].file.count;
    tensors->names = table_create(total);

    JSON_FOR_EACH (entry, index->weight_map) {
        const Shard *shard = &tensors->shards[safetensors_index_shard_of(index, entry)];
        const StoredTensor *tensor = *table_slot(&shard->names, json_key(entry).data);
        if (!tensor)
            return FAIL(error, STATUS_INVALID,
                        "%s lacks tensor %.160s, which the index puts there; download the index "
                        "and the shards again, from one revision",
                        shard->file.path, json_key(entry).data);
        *table_slot(&tensors->names, tensor->name) = tensor;
    }
    for (size_t i = 0; i < tensors->shard_count; i++)
        for (size_t j = 0; j < tensors->shards[i].file.count; j++)
            table_add(&tensors->names, &tensors->shards[i].file.tensors[j]);
    return STATUS_OK;
}

// `directory` is the path up to and including its last slash, or empty.
static Status open_shards(const char *directory, const SafetensorsIndex *index, Tensors **tensors,
                          Error *error) {
    *tensors = mem_alloc(1, sizeof **tensors);
    (*tensors)->shards = mem_alloc(index->shard_count, sizeof(Shard));
    Status status = STATUS_OK;
    for (size_t i = 0; i < index->shard_count && status == STATUS_OK; i++) {
        char *path = mem_format("%s%s", directory, index->shards[i]);
        status = add_shard(*tensors, path, error);
        free(path);
    }
    if (status == STATUS_OK)
        status = merge_names(*tensors, index, error);
    if (status != STATUS_OK)
        tensors_close(tensors);
    return status;
}

Status tensors_open_file(const char *path, Tensors **tensors, Error *error) {
    return open_shards("", &(SafetensorsIndex){.shards = &path, .shard_count = 1}, tensors, error);
}

Status tensors_open(const char *folder, Tensors **tensors, Error *error) {
    *tensors = NULL;
    char *directory = mem_format("%s/", folder);
    char *single = mem_format("%s" SAFETENSORS_SINGLE_NAME, directory);
    SafetensorsIndex index;
    Status status = safetensors_index_read(folder, &index, error);
    if (status == STATUS_OK)
        status = open_shards(directory, &index, tensors, error);
    else if (status == STATUS_NOT_FOUND && file_exists(single))
        status = tensors_open_file(single, tensors, error);
    else if (status == STATUS_NOT_FOUND)
        error_set(error,
                  "%s has neither " SAFETENSORS_SINGLE_NAME " nor " SAFETENSORS_INDEX_NAME
                  "; download the model's weights in safetensors format",
                  folder);
    safetensors_index_free(&index);
    free(single);
    free(directory);
    return status;
}

void tensors_close(Tensors **tensors) {
    Tensors *self = *tensors;
    if (!self)
        return;
    for (size_t i = 0; i < self->shard_count; i++) {
        safetensors_file_close(&self->shards[i].file);
        free(self->shards[i].names.slots);
    }
    free(self->shards);
    free(self->names.slots);
    free(self);
    *tensors = NULL;
}

const StoredTensor *tensors_find(const Tensors *tensors, const char *name) {
    return *table_slot(&tensors->names, name);
}

size_t tensors_count(const Tensors *tensors) {
    size_t count = 0;
    for (size_t i = 0; i < tensors->shard_count; i++)
        count += tensors->shards[i].file.count;
    return count;
}

const StoredTensor *tensors_at(const Tensors *tensors, size_t index) {
    const Shard *shard = tensors->shards;
    for (; index >= shard->file.count; shard++)
        index -= shard->file.count;
    return &shard->file.tensors[index];
}

bool tensors_are_gguf(const Tensors *tensors) {
    (void)tensors;
    return false;
}
