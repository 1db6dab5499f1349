// Translates a GGUF model's keys into the JSON files that transformers would have saved. The
// readers of those files then check the values.
#pragma once

#include "engine/files/gguf_keys.h"
#include "engine/files/tensor_file.h"

// The first part of a model.
typedef struct {
    TensorFile file;
    GgufKeys keys;
} GgufModel;

void gguf_model_close(GgufModel *model);

// NULL if this file has no such tensor. Linear in their number.
const StoredTensor *gguf_find_tensor(const TensorFile *file, const char *name);

// Appends one file to `out`. STATUS_NOT_FOUND if the model has nothing to put in it. The caller
// adds the path to a message.
typedef Status GgufTranslator(const GgufModel *model, Buffer *out, Error *error);

GgufTranslator gguf_translate_config, gguf_translate_generation_config;
GgufTranslator gguf_translate_tokenizer, gguf_translate_tokenizer_config;

// One object with the members of vision_config and of preprocessor_config.json, for a file that has
// a vision tower.
GgufTranslator gguf_translate_tower;
bool gguf_has_tower(const GgufKeys *keys);

// -1 if no added token has that spelling.
int64_t gguf_added_token_id(const GgufKeys *keys, const char *spelling);

// Appends a JSON list of the ids that end a reply.
void gguf_write_end_ids(const GgufKeys *keys, Buffer *out);
