// transformers' classes for Qwen take only the vocabulary, the merges and the post-processor from
// tokenizer.json, and know the rest themselves. So the rest may be wrong in a file that works
// there, and is wrong once an older tool has saved Qwen3.5's tokenizer as Qwen2's.
#pragma once

#include "engine/base/json.h"

// The split pattern of the class, or empty if tokenizer.json holds. It may point into `config`,
// which is tokenizer_config.json. `model` is config.json. Either may be NULL.
Str tokenizer_class_pattern(const Json *model, const Json *config);
