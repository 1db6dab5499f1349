// Judges a GGUF model by its header, before its weights are downloaded.
#pragma once

#include "engine/load/hub/download.h"

// Fails as loading would, if the header shows a model that Tessera cannot run. `path` is the first
// part. One that is cached, or whose header seems damaged, is left for the loader to judge.
Status hub_check_gguf(const HubSource *source, const char *path, Error *error);
