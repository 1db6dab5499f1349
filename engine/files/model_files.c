#include "engine/files/model_files.h"

#include <stdlib.h>

#include "engine/base/file.h"

bool model_is_gguf(const char *model) {
    return file_exists(model);
}

char *model_file_path(const char *model, const char *name) {
    return model_is_gguf(model) ? mem_format("%s", model) : mem_format("%s/%s", model, name);
}

Status model_read_file(const char *model, const char *name, size_t max_size, Buffer *out,
                       Error *error) {
    if (model_is_gguf(model))
        return FAIL(error, STATUS_NOT_FOUND, "%s has nothing like %s", model, name);
    char *path = model_file_path(model, name);
    const Status status = file_read(path, max_size, out, error);
    free(path);
    return status;
}

Status model_read_json(const char *model, const char *name, Json **root, Error *error) {
    *root = NULL;
    Buffer text = {0};
    char *path = model_file_path(model, name);
    Status status = model_read_file(model, name, JSON_MAX_BYTES, &text, error);
    if (status == STATUS_OK)
        status = json_parse_contents(path, buffer_str(&text), root, error);
    free(path);
    buffer_free(&text);
    return status;
}

Status model_read_optional_json(const char *model, const char *name, Json **root, Error *error) {
    const Status status = model_read_json(model, name, root, error);
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

Status gguf_read_json(const char *path, GgufJsonReader *read, Json **root, Error *error) {
    *root = json_new_object();
    GgufModel model;
    Status status = gguf_model_open(path, &model, error);
    if (status == STATUS_OK && (status = read(&model, *root, error)) != STATUS_OK)
        error_prefix(error, "%s", path);
    gguf_model_close(&model);
    if (status != STATUS_OK)
        json_free(root);
    return status;
}
