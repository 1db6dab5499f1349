// Finds a model's files, downloading them into the standard Hugging Face cache if need be. All of
// them are of one commit, and the revision's ref moves there only once the model has loaded.
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"

typedef struct HubModel HubModel;

// `name` is a folder, a GGUF file or a Hub id, as hub/name.h has them. `revision` may be NULL.
// Fetches what holds the configuration and the template, which for GGUF is the parts' headers.
// STATUS_REFUSED means that the Hub answered and would not give the model. Close `model` even on
// failure.
Status hub_open(const char *name, const char *revision, HubModel **model, Error *error);
void hub_close(HubModel **model);

// A folder in transformers' layout, or the first part of a GGUF model. That may be only its header
// until hub_fetch_weights. A path lives as long as `model`.
const char *hub_path(const HubModel *model);

// The files beside a GGUF model that are fetched with it, if its repository has them.
typedef struct {
    bool mmproj;
    bool mtp; // unless the model has a head of its own
} HubSidecars;

bool hub_lacks_weights(HubModel *model);

// Gives a path like hub_path's, where each file of weights has at least its header.
Status hub_fetch_headers(HubModel *model, HubSidecars sidecars, const char **path, Error *error);

// Fails as hub_fetch_weights would, as far as can be told without fetching: for want of disk space,
// for one.
Status hub_check_weights(HubModel *model, HubSidecars sidecars, Error *error);

Status hub_fetch_tokenizer(HubModel *model, Error *error);

// Fetches all that is left.
Status hub_fetch_weights(HubModel *model, HubSidecars sidecars, Error *error);

// Call once the model has loaded. From then on, it is what its revision means without the Hub.
void hub_mark_loaded(const HubModel *model);

// The commit to start from if this one fails: the last good copy in the cache. NULL if there is no
// other, or if `model` is NULL. It lives as long as `model`.
const char *hub_fallback(const HubModel *model);
