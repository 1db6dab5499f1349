// What config.json and the processor's config say about images.
#pragma once

#include "engine/base/tokens.h"
#include "engine/media/resize.h"
#include "engine/types/model_config.h"
#include "engine/types/vision_config.h"

typedef struct {
    VisionConfig tower;
    SizeRule size;
    Token image_token; // a prompt has one in the place of each of an image's embeddings
} VisionSetup;

// `tower_file` is the GGUF file with a GGUF model's tower, or else NULL. `overrides` is as for
// config_read. STATUS_NOT_FOUND if the config describes no tower.
Status vision_setup_read(const char *model, const char *tower_file, const Json *overrides,
                         const ModelConfig *text, VisionSetup *setup, Error *error);
