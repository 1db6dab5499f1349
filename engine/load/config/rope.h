// Turns a config's RoPE settings into frequencies, as transformers does.
#pragma once

#include "engine/load/config/fields.h"
#include "engine/types/model_config.h"

enum {
    MAX_POSITIONS = 1 << 24 // FP32 counts exactly up to here
};

// Needs the config's family, head size and max_positions. YaRN may raise the last.
// `patch` is --hf-overrides, which `text_config` already includes.
void rope_read(Fields *text_config, const Json *patch, ModelConfig *config);
