// One .safetensors file: a 64-bit length, that many bytes of JSON header, then the tensors' data.
#pragma once

#include "engine/files/tensor_file.h"

// Opens `file`, and checks all of its header but that its names are distinct. Close `file` even on
// failure.
Status safetensors_file_open(TensorFile *file, const char *path, Error *error);

HeadParser safetensors_head_parse;
