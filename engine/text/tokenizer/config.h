// tokenizer_config.json, which names the tokens that have a role, and may hold the chat template.
#pragma once

#include "engine/base/json.h"
#include "engine/files/gguf_keys.h"
#include "engine/text/tokenizer/spec.h"

// Succeeds with NULL if the model has none.
Status tokenizer_config_read(const char *model, Json **config, Error *error);

// Adds to the object `config` what a GGUF file has in its place.
void tokenizer_config_from_gguf(const GgufKeys *keys, Json *config);

// A token is written as its spelling, or as an object that holds that.
Str named_token_spelling(const Json *token);

// As transformers does, makes a special token of each that the config gives a role, such as
// pad_token, or lists as special, and that is not yet an added one. It keeps its id in the
// vocabulary, or else gets the next that is free, if that is below `id_limit`.
void named_tokens_add(TokenizerSpec *spec, const Json *config, Token id_limit, Arena *arena);
