#include "engine/files/hub/preview.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/json_write.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/hub/header.h"
#include "engine/files/safetensors_file.h"
#include "engine/files/safetensors_index.h"

// The caller frees the result.
static char *path_in(HubFolder *locate, const HubSource *source, const char *path) {
    char *folder = locate(source->cache, source->listing->commit);
    char *whole = mem_format("%s/%s", folder, path);
    free(folder);
    return whole;
}

static bool has(const HubSource *source, const char *path) {
    char *whole = path_in(hub_cache_preview, source, path);
    const bool found = file_exists(whole);
    free(whole);
    return found;
}

// Writes `contents` if `status` is STATUS_OK, and frees them.
static Status keep(Status status, const HubSource *source, const char *path, Buffer *contents,
                   Error *error) {
    char *whole = path_in(hub_cache_preview, source, path);
    if (status == STATUS_OK)
        status = hub_cache_write(source->cache, whole, buffer_str(contents), error);
    free(whole);
    buffer_free(contents);
    return status;
}

Status preview_add_whole(const HubSource *source, const char *path, Error *error) {
    if (has(source, path))
        return STATUS_OK;
    TRY(hub_download(source, &path, 1, error));
    char *original = path_in(hub_cache_snapshot, source, path);
    Buffer contents = {0};
    const Status status = file_read(original, JSON_MAX_BYTES, &contents, error);
    free(original);
    return keep(status, source, path, &contents, error);
}

static Status read_header(const HubSource *source, const HubFile *file, const char *model,
                          Buffer *header, Error *error) {
    if (!model)
        return hub_header_read(source, file, NULL, header, error);
    char *path = path_in(hub_cache_preview, source, model);
    GgufModel first;
    Status status = gguf_model_open(path, &first, error);
    if (status == STATUS_OK)
        status = hub_header_read(source, file, &first.keys, header, error);
    gguf_model_close(&first);
    free(path);
    return status;
}

Status preview_add_header(const HubSource *source, const char *path, const char *model,
                          Error *error) {
    if (has(source, path))
        return STATUS_OK;
    const HubFile *file;
    TRY(hub_find_file(source, path, &file, error));
    if (file->size <= HUB_FIRST_RANGE_BYTES)
        return preview_add_whole(source, path, error);
    Buffer header = {0};
    const Status status = read_header(source, file, model, &header, error);
    if (status != STATUS_OK)
        error_prefix(error, "%.160s", path);
    tensor_file_mark_header(&header, file->size);
    return keep(status, source, path, &header, error);
}

// The loader finds the tensors that an index omits, so one for each shard is enough.
static Status write_entry(const HubSource *source, const char *shard, JsonWriter *index,
                          Error *error) {
    char *path = path_in(hub_cache_preview, source, shard);
    TensorFile file;
    const Status status = safetensors_file_open(&file, path, error);
    if (status == STATUS_OK && file.count > 0)
        json_put_text(index, file.tensors->name, shard);
    tensor_file_close(&file);
    free(path);
    return status;
}

Status preview_add_index(const HubSource *source, char *const *shards, size_t count, Error *error) {
    if (has(source, SAFETENSORS_INDEX_NAME))
        return STATUS_OK;
    JsonWriter index = {0};
    json_begin_object(&index, NULL);
    json_begin_object(&index, "weight_map");
    Status status = STATUS_OK;
    for (size_t i = 0; i < count && status == STATUS_OK; i++)
        status = write_entry(source, shards[i], &index, error);
    json_finish(&index);
    return keep(status, source, SAFETENSORS_INDEX_NAME, &index.text, error);
}

// Reads up to `*size` bytes of those that the file holds, and sets it to their number. The caller
// frees `*start`, even on failure.
static Status read_start(const char *path, size_t *size, char **start, Error *error) {
    TensorFile file;
    Status status = tensor_file_open(&file, path, error);
    *size = status == STATUS_OK && file.held < *size ? file.held : *size;
    if (status == STATUS_OK) {
        *start = mem_alloc(*size, 1);
        status = tensor_file_read(&file, 0, *size, *start, error);
    }
    tensor_file_close(&file);
    return status;
}

Status preview_confirm(const HubSource *source, const char *path, Error *error) {
    char *previewed = path_in(hub_cache_preview, source, path), *header = NULL;
    char *downloaded = path_in(hub_cache_snapshot, source, path), *start = NULL;
    size_t size = SIZE_MAX;
    Status status = read_start(previewed, &size, &header, error);
    if (status == STATUS_OK)
        status = read_start(downloaded, &size, &start, error);
    if (status == STATUS_OK && memcmp(header, start, size) != 0) {
        unlink(previewed);
        status = FAIL(error, STATUS_IO,
                      "%.160s: the header that was read first is not the downloaded file's; "
                      "start again, which downloads nothing more",
                      path);
    }
    free(header);
    free(start);
    free(previewed);
    free(downloaded);
    return status;
}
