#include "engine/load/hub/gguf_check.h"

#include "engine/load/gguf/header.h"
#include "engine/load/gguf/translate.h"

typedef struct {
    const HubSource *source;
    const HubFile *file;
} Origin;

static Status read_origin(const void *context, uint64_t offset, size_t size, void *out,
                          Error *error) {
    const Origin *origin = context;
    const Status status = hub_read(origin->source, origin->file, offset, size, out, error);
    if (status != STATUS_OK)
        error_prefix(error, "%.160s", origin->file->path);
    return status;
}

Status hub_check_gguf(const HubSource *source, const char *path, Error *error) {
    const Origin origin = {source, hub_file_to_fetch(source, path)};
    if (!origin.file)
        return STATUS_OK;
    GgufModel model = {
        .file = {.path = mem_format("%s", path), .descriptor = -1, .size = origin.file->size}};
    Buffer config = {0};
    Status status = gguf_header_read(&model.file, read_origin, &origin, &model.keys, error);
    if (status == STATUS_INVALID) // perhaps on the way here, which only the hash can tell
        status = STATUS_OK;
    else if (status == STATUS_OK &&
             (status = gguf_translate_config(&model, &config, error)) != STATUS_OK)
        error_prefix(error, "%.160s", path);
    buffer_free(&config);
    gguf_keys_free(&model.keys);
    tensor_file_close(&model.file);
    return status;
}
