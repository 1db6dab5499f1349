// What MODEL may be: a path on this machine, or a Hub id with perhaps a choice of GGUF model.
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"

// OWNER/NAME, OWNER/NAME:QUANTIZATION or OWNER/NAME/FILE.gguf. The first two may lack an owner.
typedef struct {
    char *repo;
    const char *quantization, *file; // point into the text; either or both are NULL
} HubId;

// False if `text` is no Hub id. Otherwise the caller frees `id->repo`.
bool hub_id_parse(const char *text, HubId *id);

// Resolves a folder, FOLDER:QUANTIZATION or a GGUF file, as hub_open does. Succeeds with NULL if
// there is no such path.
Status local_model_find(const char *text, char **path, Error *error);

// The first part of the GGUF model that a folder stands for, relative to it. Succeeds with NULL if
// no quantization is named, and the folder has safetensors or no GGUF model. Errors call the folder
// `place`.
Status folder_choose_gguf(const char *folder, const char *quantization, const char *place,
                          char **file, Error *error);

bool folder_has(const char *folder, const char *name);

// Whether it is more likely a mistyped path: a GGUF file's bare name, something in a folder that
// exists, or a slip away from a model that does.
bool id_looks_local(const HubId *id);
