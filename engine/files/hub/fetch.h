// Which files of a listed commit one model needs, and in what steps they come.
#pragma once

#include "engine/base/path.h"
#include "engine/files/hub/download.h"
#include "engine/files/hub/hub.h"

// Begin with `source` and `gguf`, which must outlive it.
typedef struct {
    HubSource source;
    const char *gguf; // the first part, or NULL for transformers' layout

    PathList weights; // the parts or shards, once they are known
    bool lacks_index; // the shards were told by their names
} Fetch;

void fetch_free(Fetch *fetch);

// Whether the cache has the parts or shards. It asks the Hub nothing.
bool fetch_has_weights(Fetch *fetch);

// What holds the config. For GGUF that is the parts if the cache has them, and else their preview.
Status fetch_config(Fetch *fetch, bool *is_preview, Error *error);

// The sidecars that the model needs, of those that it may. The paths are the listing's.
typedef struct {
    const char *mmproj, *mtp; // or NULL
} SidecarPaths;

// `model` is the path of the first part, in the snapshot or the preview.
SidecarPaths fetch_choose_sidecars(const Fetch *fetch, const char *model, HubSidecars wanted);

// Puts those that the cache has from another commit into this one's snapshot, wanted or not, so
// that a start without the Hub keeps them.
void fetch_link_sidecars(const Fetch *fetch);

// Makes the preview whole, if the cache lacks a file. A projector that fails is only a warning.
Status fetch_headers(Fetch *fetch, SidecarPaths sidecars, bool *is_preview, Error *error);

Status fetch_tokenizer(const Fetch *fetch, Error *error);

// Both count the MTP head, and not the projector, which a model can do without.
Status fetch_check_room(Fetch *fetch, SidecarPaths sidecars, Error *error);
Status fetch_weights(Fetch *fetch, SidecarPaths sidecars, Error *error);
