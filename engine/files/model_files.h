// A model's small files, by the names that transformers gives them. `model` is what hub_path
// returns: a folder, or a GGUF file, which has none of them and keys instead.
#pragma once

#include "engine/base/json.h"
#include "engine/files/gguf_parts.h"

bool model_is_gguf(const char *model);

// The path to name in a message about one of the files. The caller frees it.
char *model_file_path(const char *model, const char *name);

// As file_read and json_parse_file. STATUS_NOT_FOUND if the model has no such file.
Status model_read_file(const char *model, const char *name, size_t max_size, Buffer *out,
                       Error *error);
Status model_read_json(const char *model, const char *name, Json **root, Error *error);

// Succeeds with NULL if the model has no such file.
Status model_read_optional_json(const char *model, const char *name, Json **root, Error *error);

// Fills an empty object from a GGUF file's keys. STATUS_NOT_FOUND if it has none of them.
typedef Status GgufJsonReader(const GgufModel *model, Json *object, Error *error);

// As model_read_json, for the GGUF file at `path`.
Status gguf_read_json(const char *path, GgufJsonReader *read, Json **root, Error *error);
