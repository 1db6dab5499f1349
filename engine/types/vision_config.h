// The geometry of Qwen3.5's vision tower, and how its pixels are scaled.
#pragma once

#include "engine/types/pixels.h"

typedef struct {
    int layer_count, hidden_size, inner_width, heads;
    int out_size;   // the text model's hidden_size
    int patch_side; // in pixels
    int frames;     // that a patch spans; a still image is repeated in each
    int merge_side; // a token is a square of patches with this side
    int table_side; // of the square table of position embeddings

    float mean[RGB], deviation[RGB]; // of samples from 0 to 1
} VisionConfig;

static inline int vision_head_size(const VisionConfig *config) {
    return config->hidden_size / config->heads;
}

static inline int vision_token_patches(const VisionConfig *config) {
    return config->merge_side * config->merge_side;
}

// In pixels.
static inline int vision_token_side(const VisionConfig *config) {
    return config->patch_side * config->merge_side;
}
