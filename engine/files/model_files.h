// A model's small files, by the names that transformers gives them. `model` is what hub_path
// returns: a folder, or a GGUF file, whose keys stand in for config.json, generation_config.json,
// tokenizer.json and tokenizer_config.json.
#pragma once

#include "engine/base/json.h"

// Only a GGUF file with a vision tower has this one: see gguf_translate_tower.
#define MODEL_TOWER_FILE "tower.json"

bool model_is_gguf(const char *model);

// The path to name in a message about one of the files. The caller frees it.
char *model_file_path(const char *model, const char *name);

// As file_read and json_parse_file. STATUS_NOT_FOUND if the model has no such file.
Status model_read_file(const char *model, const char *name, size_t max_size, Buffer *out,
                       Error *error);
Status model_read_json(const char *model, const char *name, Json **root, Error *error);

// Succeeds with NULL if the model has no such file.
Status model_read_optional_json(const char *model, const char *name, Json **root, Error *error);
