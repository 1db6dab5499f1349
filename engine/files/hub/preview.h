// A preview is a folder in the cache that is laid out as a snapshot, but has only the headers of
// the weights (see tensor_file.h). So the loader itself can judge a model that is not here yet.
#pragma once

#include "engine/files/hub/download.h"

// Each of these skips what the commit's preview has.

// Downloads a small file into the snapshot, and copies it.
Status preview_add_whole(const HubSource *source, const char *path, Error *error);

// `model` is the first part of the GGUF model that a sidecar accompanies, which the preview must
// have. For other files it is NULL.
Status preview_add_header(const HubSource *source, const char *path, const char *model,
                          Error *error);

// In place of the repository's own: an index that names only the shards, which the preview has.
Status preview_add_index(const HubSource *source, char *const *shards, size_t count, Error *error);

// Fails, and forgets the header, if the snapshot's file turns out to start otherwise.
Status preview_confirm(const HubSource *source, const char *path, Error *error);
