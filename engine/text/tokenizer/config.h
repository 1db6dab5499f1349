// tokenizer_config.json, which names the tokens that have a role, and may hold the chat template.
#pragma once

#include "engine/base/json.h"
#include "engine/text/tokenizer/spec.h"

// For a GGUF file, its keys under the same names. Succeeds with NULL if a folder has none.
Status tokenizer_config_read(const char *model, Json **config, Error *error);

// A token is written as its spelling, or as an object that holds that.
Str named_token_spelling(const Json *token);

// As transformers does, makes a special token of each that the config gives a role, such as
// pad_token, or lists as special, and that is not yet an added one. It keeps its id in the
// vocabulary, or else gets the next that is free, if that is below `id_limit`.
void named_tokens_add(TokenizerSpec *spec, const Json *config, Token id_limit, Arena *arena);
