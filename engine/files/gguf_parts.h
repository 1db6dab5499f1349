// A GGUF model is one file, or the parts NAME-00001-of-0000N.gguf and so on. The first part has the
// model's keys, and each has some of its tensors.
#pragma once

#include "engine/files/gguf_header.h"

// What a file's name says. Parts are numbered from 0 here, as in the key split.no.
typedef struct {
    Str stem;          // the path without ".gguf" and the part's numbers
    int number, count; // 0 and 1 if the name has no such numbers
} GgufName;

bool gguf_has_suffix(const char *path);
GgufName gguf_name_parse(const char *path);

// The path of a part of the same model as `path`. The caller frees it.
char *gguf_part_path(const char *path, int number);

// As gguf_file_open, for a part of the model at `path`. Checks its keys against its name.
Status gguf_part_open(TensorFile *file, const char *path, int number, GgufKeys *keys, Error *error);

// The first part of a model.
typedef struct {
    TensorFile file;
    GgufKeys keys;
} GgufModel;

// Reads the header, which takes milliseconds. Close `model` even on failure.
Status gguf_model_open(const char *path, GgufModel *model, Error *error);
void gguf_model_close(GgufModel *model);

// NULL if this file has no such tensor. Linear in their number.
const StoredTensor *gguf_find_tensor(const TensorFile *file, const char *name);

// In any part. Later parts may not have been downloaded yet, and then the answer is `guess`.
bool gguf_has_tensor(const GgufModel *model, const char *tensor, bool guess);
