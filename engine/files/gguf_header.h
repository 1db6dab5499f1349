// The header of one GGUF file: "GGUF", a version, two counts, the keys, and a record for each
// tensor. The tensors' data follows, in the order of the records, each at an aligned offset.
#pragma once

#include "engine/files/gguf_keys.h"
#include "engine/files/tensor_file.h"

// Opens `file`, and checks all of its header but that its tensors' names are distinct. Close `file`
// and free `keys` even on failure.
Status gguf_file_open(TensorFile *file, const char *path, GgufKeys *keys, Error *error);

HeadParser gguf_head_parse;

// If `head` stops inside a list of the vocabulary that so far is as in `known`, appends the rest of
// that, which is a guess. Returns the number of bytes.
size_t gguf_header_borrow(Buffer *head, const GgufKeys *known);

// Whether the file at `path` starts as a GGUF file does.
bool gguf_has_magic(const char *path);
