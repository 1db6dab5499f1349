// Finds a model's folder, downloading it into the standard Hugging Face cache if need be.
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"

// `model` is a folder, which is returned as it is, or a Hub id. `revision` may be NULL. Without
// `with_weights`, only the configuration, tokenizer and template are fetched. The caller frees
// `*folder`. STATUS_REFUSED means that the Hub answered and would not give the model.
Status hub_resolve(const char *model, const char *revision, bool with_weights, char **folder,
                   Error *error);
