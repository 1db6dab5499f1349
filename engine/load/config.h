// Reads a model's config.json and generation_config.json, as model_files.h gives them.
#pragma once

#include "engine/engine.h"
#include "engine/model/config.h"

enum {
    MAX_EOS_TOKENS = 16
};

// How a checkpoint asks to be sampled.
typedef struct {
    Sampling sampling;
    int max_new_tokens; // INT32_MAX if there is no limit
    Token eos[MAX_EOS_TOKENS];
    int eos_count;
} GenerationConfig;

// `overrides` is the text of --hf-overrides, or NULL. Its fields reach into text_config too.
Status config_read(const char *model, const char *overrides, ModelConfig *config,
                   GenerationConfig *generation, Error *error);

// What config_read reads. Free `root` even on failure.
Status config_read_json(const char *model, const char *overrides, Json **root, Error *error);

// Applies --generation-config and --override-generation-config, either of which may be NULL. The
// model's end-of-text tokens stay.
Status generation_customize(GenerationConfig *generation, const char *source, const char *overrides,
                            Error *error);

// Passes over a negative id, one that is there already, and any past the limit.
void generation_add_eos(GenerationConfig *generation, Token id);
