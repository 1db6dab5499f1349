// One .safetensors file: a 64-bit length, that many bytes of JSON header, then the tensors' data.
#pragma once

#include "engine/base/memory.h"
#include "engine/load/tensors.h"

typedef struct SafetensorsFile {
    char *path;
    int descriptor;
    StoredTensor *tensors; // in the order of their data; each points back to this struct
    size_t count;
    Arena names;
} SafetensorsFile;

// Checks all of the header but that its names are distinct. Close `file` even on failure.
Status safetensors_file_open(SafetensorsFile *file, const char *path, Error *error);
void safetensors_file_close(SafetensorsFile *file);
