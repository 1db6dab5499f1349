// Finds a model's files, downloading them into the standard Hugging Face cache if need be. All of
// them are of one commit, and the revision's ref moves there only once the model has loaded.
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"

typedef struct HubModel HubModel;

// `name` is a folder, a GGUF file or a Hub id, as hub/name.h has them. `revision` may be NULL.
// Fetches what holds the configuration, tokenizer and template. For GGUF that is the first part,
// once its header has shown that Tessera can run it. STATUS_REFUSED means that the Hub answered and
// would not give the model. Close `model` even on failure.
Status hub_open(const char *name, const char *revision, HubModel **model, Error *error);
void hub_close(HubModel **model);

// A folder in transformers' layout, or the first part of a GGUF model. It lives as long as `model`.
const char *hub_path(const HubModel *model);

// Whether hub_fetch_weights may have to download them.
bool hub_lacks_weights(HubModel *model);

Status hub_fetch_weights(HubModel *model, Error *error);

// Call once the model has loaded. From then on, it is what its revision means without the Hub.
void hub_mark_loaded(const HubModel *model);

// The commit to start from if this one fails: the last good copy in the cache. NULL if there is no
// other, or if `model` is NULL. It lives as long as `model`.
const char *hub_fallback(const HubModel *model);
