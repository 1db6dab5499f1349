#include "engine/files/hub/preview.h"

#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/json_write.h"
#include "engine/base/memory.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/hub/header.h"
#include "engine/files/safetensors_file.h"
#include "engine/files/safetensors_index.h"

// The caller frees the result.
static char *path_in(HubFolder *locate, const HubSource *source, const char *path) {
    AUTO_FREE char *folder = locate(source->cache, source->listing->commit);
    return mem_format("%s/%s", folder, path);
}

static bool has(const HubSource *source, const char *path) {
    AUTO_FREE char *whole = path_in(hub_cache_preview, source, path);
    return file_exists(whole);
}

static Status keep(const HubSource *source, const char *path, Str contents, Error *error) {
    AUTO_FREE char *whole = path_in(hub_cache_preview, source, path);
    return hub_cache_write(source->cache, whole, contents, error);
}

Status preview_add_whole(const HubSource *source, const char *path, Error *error) {
    if (has(source, path))
        return STATUS_OK;
    TRY(hub_download(source, &path, 1, error));
    AUTO_FREE char *original = path_in(hub_cache_snapshot, source, path);
    AUTO(buffer_free) Buffer contents = {0};
    TRY(file_read(original, JSON_MAX_BYTES, &contents, error));
    return keep(source, path, buffer_str(&contents), error);
}

static Status read_header(const HubSource *source, const HubFile *file, const char *model,
                          Buffer *header, Error *error) {
    if (!model)
        return hub_header_read(source, file, NULL, header, error);
    AUTO_FREE char *path = path_in(hub_cache_preview, source, model);
    AUTO(gguf_model_close) GgufModel first;
    TRY(gguf_model_open(path, &first, error));
    return hub_header_read(source, file, &first.keys, header, error);
}

Status preview_add_header(const HubSource *source, const char *path, const char *model,
                          Error *error) {
    if (has(source, path))
        return STATUS_OK;
    const HubFile *file;
    TRY(hub_find_file(source, path, &file, error));
    if (file->size <= HUB_FIRST_RANGE_BYTES)
        return preview_add_whole(source, path, error);
    AUTO(buffer_free) Buffer header = {0};
    const Status status = read_header(source, file, model, &header, error);
    if (status != STATUS_OK)
        return FAIL(error, status, "%.160s: %s", path, error->message);
    tensor_file_mark_header(&header, file->size);
    return keep(source, path, buffer_str(&header), error);
}

// The loader finds the tensors that an index omits, so one for each shard is enough.
static Status write_entry(const HubSource *source, const char *shard, JsonWriter *index,
                          Error *error) {
    AUTO_FREE char *path = path_in(hub_cache_preview, source, shard);
    AUTO(tensor_file_close) TensorFile file;
    TRY(safetensors_file_open(&file, path, error));
    if (file.count > 0)
        json_put_text(index, file.tensors->name, shard);
    return STATUS_OK;
}

Status preview_add_index(const HubSource *source, char *const *shards, size_t count, Error *error) {
    if (has(source, SAFETENSORS_INDEX_NAME))
        return STATUS_OK;
    AUTO(json_writer_free) JsonWriter index = json_object_writer();
    json_begin_object(&index, "weight_map");
    for (size_t i = 0; i < count; i++)
        TRY(write_entry(source, shards[i], &index, error));
    return keep(source, SAFETENSORS_INDEX_NAME, json_finish(&index), error);
}

// Reads up to `*size` bytes of those that the file holds, and sets it to their number. The caller
// frees `*start`, even on failure.
static Status read_start(const char *path, size_t *size, char **start, Error *error) {
    AUTO(tensor_file_close) TensorFile file;
    TRY(tensor_file_open(&file, path, error));
    *size = file.held < *size ? file.held : *size;
    *start = mem_alloc(*size, 1);
    return tensor_file_read(&file, 0, *size, *start, error);
}

Status preview_confirm(const HubSource *source, const char *path, Error *error) {
    AUTO_FREE char *previewed = path_in(hub_cache_preview, source, path), *header = NULL;
    AUTO_FREE char *downloaded = path_in(hub_cache_snapshot, source, path), *start = NULL;
    size_t size = SIZE_MAX;
    TRY(read_start(previewed, &size, &header, error));
    TRY(read_start(downloaded, &size, &start, error));
    if (memcmp(header, start, size) != 0) {
        unlink(previewed);
        return FAIL(error, STATUS_IO,
                    "%.160s: the header that was read first is not the downloaded file's; "
                    "start again, which downloads nothing more",
                    path);
    }
    return STATUS_OK;
}
