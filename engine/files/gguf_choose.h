// Picks one GGUF model from the files of a folder or of a Hub repository, by their relative paths.
#pragma once

#include "engine/base/memory.h"
#include "engine/base/path.h"
#include "engine/files/gguf_sidecar.h"

// Keeps a copy of `path` if it names a part of a model: no sidecar and no importance matrix.
void gguf_files_add(PathList *files, const char *path);

// Adds the files of `folder` and of the two levels below it.
void gguf_files_scan(PathList *files, const char *folder);

// Whether those hold one for `model`, which is relative to `folder`.
bool gguf_folder_has_sidecar(const char *folder, const char *model, SidecarKind kind);

// `quantization`, such as Q4_K_M, may be NULL if there is only one model. Gives the path of its
// first part, which the caller frees. An error lists the choices, as ways to go on from `place`.
Status gguf_files_choose(PathList *files, const char *quantization, const char *place, char **path,
                         Error *error);

#define GGUF_IS_PROJECTOR "is a vision projector (mmproj); give the language model's file"
