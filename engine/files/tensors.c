// Gathers a checkpoint's files, and finds tensors by name.
#include "engine/files/tensors.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/model_files.h"
#include "engine/files/safetensors_file.h"
#include "engine/files/safetensors_index.h"

// Open addressing, at most half full. Weighing placements looks up millions of names, of which
// most are absent. The tags say so without the two cache misses on the way to a name.
typedef struct {
    const StoredTensor **slots;
    uint16_t *tags; // bits of the name's hash, or 0 in an empty slot
    size_t slot_count;
} NameTable;

typedef struct {
    TensorFile file;
    NameTable names;
} Shard;

struct Tensors {
    Shard *shards;
    size_t shard_count;
    NameTable names;          // of all shards
    const StoredTensor **all; // those in `names`, in the order of the files
    size_t count;
    bool is_gguf;
};

static NameTable table_create(size_t tensor_count) {
    const size_t slot_count = 2 * tensor_count + 1;
    return (NameTable){mem_alloc(slot_count, sizeof(const StoredTensor *)),
                       mem_alloc(slot_count, sizeof(uint16_t)), slot_count};
}

static void table_free(NameTable *table) {
    free(table->slots);
    free(table->tags);
}

// The slot that holds `name`, or the empty one where it belongs.
static size_t table_slot(const NameTable *table, const char *name, uint16_t *tag) {
    const uint64_t hash = XXH3_64bits(name, strlen(name));
    *tag = (uint16_t)(hash >> 48) | 1;
    size_t at = hash % table->slot_count;
    while (table->tags[at] &&
           (table->tags[at] != *tag || strcmp(table->slots[at]->name, name) != 0))
        at = at + 1 < table->slot_count ? at + 1 : 0;
    return at;
}

static const StoredTensor *table_find(const NameTable *table, const char *name) {
    const size_t at = table_slot(table, name, &(uint16_t){0});
    return table->tags[at] ? table->slots[at] : NULL;
}

// The caller fills the slot, if it is empty.
static const StoredTensor **table_claim(NameTable *table, const char *name) {
    uint16_t tag;
    const size_t at = table_slot(table, name, &tag);
    table->tags[at] = tag;
    return &table->slots[at];
}

// False if another tensor has the name.
static bool table_add(NameTable *table, const StoredTensor *tensor) {
    const StoredTensor **slot = table_claim(table, tensor->name);
    if (!*slot)
        *slot = tensor;
    return *slot == tensor;
}

static Status appears_twice(const StoredTensor *tensor, Error *error) {
    return FAIL(error, STATUS_INVALID,
                "%s: tensor %.160s appears twice; delete the file and download it again",
                tensor->file->path, tensor->name);
}

static Tensors *tensors_create(size_t shard_count) {
    Tensors *tensors = mem_alloc(1, sizeof *tensors);
    tensors->shards = mem_alloc(shard_count, sizeof(Shard));
    return tensors;
}

// Call once the shards are open.
static void make_room_for_names(Tensors *tensors) {
    size_t total = 0;
    for (size_t i = 0; i < tensors->shard_count; i++)
        total += tensors->shards[i].file.count;
    tensors->names = table_create(total);
    tensors->all = mem_alloc(total, sizeof(const StoredTensor *));
}

// Gives each name that is still free to its first tensor. Returns one that lost its name, or NULL.
static const StoredTensor *list_tensors(Tensors *tensors) {
    const StoredTensor *hidden = NULL;
    for (size_t i = 0; i < tensors->shard_count; i++) {
        for (size_t j = 0; j < tensors->shards[i].file.count; j++) {
            StoredTensor *tensor = &tensors->shards[i].file.tensors[j];
            tensor->index = tensors->count;
            if (table_add(&tensors->names, tensor))
                tensors->all[tensors->count++] = tensor;
            else
                hidden = tensor;
        }
    }
    return hidden;
}

static Status open_gguf(Tensors *tensors, const char *path, int part_count, Error *error) {
    int64_t promised = -1;
    for (int number = 0; number < part_count; number++) {
        AUTO(gguf_keys_free) GgufKeys keys;
        TensorFile *file = &tensors->shards[tensors->shard_count++].file;
        TRY(gguf_part_open(file, path, number, &keys, error));
        if (number == 0 && part_count > 1)
            promised = gguf_integer(gguf_get(&keys, "split.tensors.count"), -1);
    }
    make_room_for_names(tensors);
    const StoredTensor *hidden = list_tensors(tensors);
    if (hidden)
        return appears_twice(hidden, error);
    if (promised >= 0 && (size_t)promised != tensors->count)
        return FAIL(error, STATUS_INVALID,
                    "%s: the parts hold %zu tensors, and should hold %" PRId64
                    "; download them again, from one revision",
                    path, tensors->count, promised);
    return STATUS_OK;
}

static Status add_shard(Tensors *tensors, const char *path, Error *error) {
    Shard *shard = &tensors->shards[tensors->shard_count++];
    TRY(safetensors_file_open(&shard->file, path, error));
    shard->names = table_create(shard->file.count);
    for (size_t i = 0; i < shard->file.count; i++)
        if (!table_add(&shard->names, &shard->file.tensors[i]))
            return appears_twice(&shard->file.tensors[i], error);
    return STATUS_OK;
}

// Where two shards hold one name, the index decides. A tensor that it omits is still found.
static Status merge_names(Tensors *tensors, const SafetensorsIndex *index, Error *error) {
    make_room_for_names(tensors);
    JSON_FOR_EACH (entry, index->weight_map) {
        const Shard *shard = &tensors->shards[safetensors_index_shard_of(index, entry)];
        const StoredTensor *tensor = table_find(&shard->names, json_key(entry).data);
        if (!tensor)
            return FAIL(error, STATUS_INVALID,
                        "%s lacks tensor %.160s, which the index puts there; download the index "
                        "and the shards again, from one revision",
                        shard->file.path, json_key(entry).data);
        *table_claim(&tensors->names, tensor->name) = tensor;
    }
    list_tensors(tensors);
    return STATUS_OK;
}

// `directory` is the path up to and including its last slash, or empty.
static Status open_shards(const char *directory, const SafetensorsIndex *index, Tensors **tensors,
                          Error *error) {
    *tensors = tensors_create(index->shard_count);
    Status status = STATUS_OK;
    for (size_t i = 0; i < index->shard_count && status == STATUS_OK; i++) {
        AUTO_FREE char *path = mem_format("%s%s", directory, index->shards[i]);
        status = add_shard(*tensors, path, error);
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

static Status open_folder(const char *folder, Tensors **tensors, Error *error) {
    *tensors = NULL;
    AUTO_FREE char *directory = mem_format("%s/", folder);
    AUTO_FREE char *single = mem_format("%s" SAFETENSORS_SINGLE_NAME, directory);
    AUTO(safetensors_index_free) SafetensorsIndex index;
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
    return status;
}

Status tensors_open(const char *model, Tensors **tensors, Error *error) {
    if (!model_is_gguf(model))
        return open_folder(model, tensors, error);
    const int part_count = gguf_name_parse(model).count;
    *tensors = tensors_create(part_count);
    (*tensors)->is_gguf = true;
    const Status status = open_gguf(*tensors, model, part_count, error);
    if (status != STATUS_OK)
        tensors_close(tensors);
    return status;
}

void tensors_close(Tensors **tensors) {
    Tensors *self = *tensors;
    if (!self)
        return;
    for (size_t i = 0; i < self->shard_count; i++) {
        tensor_file_close(&self->shards[i].file);
        table_free(&self->shards[i].names);
    }
    free(self->shards);
    table_free(&self->names);
    free(self->all);
    free(self);
    *tensors = NULL;
}

const StoredTensor *tensors_find(const Tensors *tensors, const char *name) {
    return table_find(&tensors->names, name);
}

size_t tensors_count(const Tensors *tensors) {
    return tensors->count;
}

const StoredTensor *tensors_at(const Tensors *tensors, size_t index) {
    assert(index < tensors->count);
    return tensors->all[index];
}

bool tensors_are_gguf(const Tensors *tensors) {
    return tensors->is_gguf;
}
