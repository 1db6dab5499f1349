#include "engine/files/model_files.h"

#include "engine/base/file.h"
#include "engine/base/memory.h"

bool model_is_gguf(const char *model) {
    return file_exists(model);
}

char *model_file_path(const char *model, const char *name) {
    return model_is_gguf(model) ? mem_format("%s", model) : mem_format("%s/%s", model, name);
}

Status model_file_explain(const char *model, const char *name, Status status, Error *error) {
    AUTO_FREE char *path = model_file_path(model, name);
    return error_within(path, status, error);
}

Status model_read_json(const char *folder, const char *name, Json **root, Error *error) {
    AUTO_FREE char *path = mem_format("%s/%s", folder, name);
    return json_parse_file(path, root, error);
}

Status model_read_optional_json(const char *folder, const char *name, Json **root, Error *error) {
    const Status status = model_read_json(folder, name, root, error);
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

Status gguf_read_json(const char *path, GgufJsonReader *read, Json **root, Error *error) {
    *root = json_new_object();
    AUTO(gguf_model_close) GgufModel model;
    Status status = gguf_model_open(path, &model, error);
    if (status == STATUS_OK && (status = read(&model, *root, error)) != STATUS_OK)
        error_prefix(error, "%s", path);
    if (status != STATUS_OK)
        json_free(root);
    return status;
}
