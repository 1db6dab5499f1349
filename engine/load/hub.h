// Finds a model's files, downloading them into the standard Hugging Face cache if need be.
#pragma once

#include <stdbool.h>

#include "engine/base/status.h"

// `model` is a folder, a GGUF file or a Hub id, as hub/name.h has them. `revision` may be NULL.
// `*path`, which the caller frees, is a folder in transformers' layout, or the first part of a GGUF
// model. Without `with_weights`, only what holds the configuration, tokenizer and template is
// fetched, and for GGUF that is the first part, once its header has shown that Tessera can run it.
// STATUS_REFUSED means that the Hub answered and would not give the model.
Status hub_resolve(const char *model, const char *revision, bool with_weights, char **path,
                   Error *error);
