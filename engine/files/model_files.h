// A model's small files, by the names that transformers gives them. `model` is what hub_path
// returns: a folder, or a GGUF file, which has none of them and keys instead.
#pragma once

#include "engine/base/json.h"
#include "engine/files/gguf_parts.h"

bool model_is_gguf(const char *model);

// The path to name in a message about one of the files. The caller frees it.
char *model_file_path(const char *model, const char *name);

// Puts that path in front of the message of a failure. Returns `status`.
Status model_file_explain(const char *model, const char *name, Status status, Error *error);

// As json_parse_file.
Status model_read_json(const char *folder, const char *name, Json **root, Error *error);

// Succeeds with NULL if there is no such file.
Status model_read_optional_json(const char *folder, const char *name, Json **root, Error *error);

// Fills an empty object from a GGUF file's keys. STATUS_NOT_FOUND if it has none of them.
typedef Status GgufJsonReader(const GgufModel *model, Json *object, Error *error);

// As model_read_json, for the GGUF file at `path`.
Status gguf_read_json(const char *path, GgufJsonReader *read, Json **root, Error *error);
