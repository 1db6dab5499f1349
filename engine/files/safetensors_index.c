#include "engine/files/safetensors_index.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"

static Status list_shards(SafetensorsIndex *index, const char *path, Error *error) {
    index->weight_map = json_get(index->root, "weight_map");
    if (json_type(index->weight_map) != JSON_OBJECT || !json_first(index->weight_map))
        return FAIL(error, STATUS_INVALID,
                    "%s has no weight_map that lists tensors; download the file again", path);

    const char **names = index->shards = mem_alloc(json_count(index->weight_map), sizeof *names);
    size_t count = 0;
    JSON_FOR_EACH (entry, index->weight_map) {
        const Str name = json_string(entry);
        if (!path_stays_inside(name))
            return FAIL(error, STATUS_INVALID,
                        "%s puts tensor %.160s in \"%.160s\", which is not a file inside the "
                        "model's folder; get the model from a source that you trust",
                        path, json_key(entry).data, name.data);
        names[count++] = name.data;
    }

    qsort(names, count, sizeof *names, compare_c_strings);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || strcmp(names[i], names[index->shard_count - 1]) != 0)
            names[index->shard_count++] = names[i];
    return STATUS_OK;
}

Status safetensors_index_read(const char *folder, SafetensorsIndex *index, Error *error) {
    *index = (SafetensorsIndex){0};
    AUTO_FREE char *path = mem_format("%s/" SAFETENSORS_INDEX_NAME, folder);
    Status status = json_parse_file(path, &index->root, error);
    if (status == STATUS_OK)
        status = list_shards(index, path, error);
    if (status != STATUS_OK)
        safetensors_index_free(index);
    return status;
}

void safetensors_index_free(SafetensorsIndex *index) {
    json_free(&index->root);
    free(index->shards);
    *index = (SafetensorsIndex){0};
}

// Gives the length of the series, and the part of the name before its numbers.
static size_t parse_series(const char *name, Str *stem) {
    *stem = str_from(name);
    const size_t of = str_find_last(*stem, STR("-of-"));
    if (of == STR_NOT_FOUND)
        return str_is(*stem, SAFETENSORS_SINGLE_NAME);
    for (stem->size = of; stem->size > 0 && isdigit((uint8_t)name[stem->size - 1]);)
        stem->size--;
    return strtoul(name + of + strlen("-of-"), NULL, 10);
}

bool safetensors_are_one_model(char *const *names, size_t count) {
    Str series = {0};
    size_t length = 0, members = 0;
    for (size_t i = 0; i < count; i++) {
        Str stem;
        const size_t own_length = parse_series(names[i], &stem);
        if (own_length == 0 && (strstr(names[i], "mtp") || strstr(names[i], "visual")))
            continue;
        if (members++ > 0 && (own_length != length || !str_equal(stem, series)))
            return false;
        series = stem;
        length = own_length;
    }
    return members > 0 && members == length;
}

size_t safetensors_index_shard_of(const SafetensorsIndex *index, const Json *entry) {
    const char *name = json_string(entry).data;
    const char **found =
        bsearch(&name, index->shards, index->shard_count, sizeof name, compare_c_strings);
    assert(found);
    return (size_t)(found - index->shards);
}
