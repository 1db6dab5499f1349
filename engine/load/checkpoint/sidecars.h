// Finds a GGUF model's sidecars on disk. A folder may hold those of several models, so their
// headers decide among the files that gguf_sidecar.h picks by name.
#pragma once

#include "engine/base/status.h"
#include "engine/types/model_config.h"

// Each gives a path that the caller frees. STATUS_NOT_FOUND if no file is named like one; any other
// failure says what is wrong with the likeliest.

// The file with the model's vision tower: an mmproj, or the model itself if it is Ollama's.
Status sidecars_find_tower(const char *model, const ModelConfig *config, char **path, Error *error);

// An mtp-*.gguf that fits. One of a related model will do, since drafts change no reply.
Status sidecars_find_mtp(const char *model, const ModelConfig *config, char **path, Error *error);
