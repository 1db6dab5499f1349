// A GGUF file's keys, under the names that transformers' configs give them. So one reader checks
// the values of both kinds of model, and --hf-overrides applies to both.
#pragma once

#include "engine/files/model_files.h"

GgufJsonReader gguf_read_config, gguf_read_generation_config;

// The members of vision_config and of preprocessor_config.json together.
GgufJsonReader gguf_read_tower;
bool gguf_has_tower(const GgufKeys *keys);
