// Reads a model's config.json and generation_config.json, or a GGUF file's keys in their place.
#pragma once

#include "engine/load/config/generation_config.h"
#include "engine/types/model_config.h"

// `overrides` is the object of --hf-overrides, or NULL. Its fields reach into text_config too.
Status config_read(const char *model, const Json *overrides, ModelConfig *config,
                   GenerationConfig *generation, Error *error);

// What config_read reads.
Status config_read_json(const char *model, const Json *overrides, Json **root, Error *error);
