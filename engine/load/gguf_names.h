// What llama.cpp's converter makes of each tensor's name, and of its order.
#pragma once

#include "engine/load/checkpoint.h"

// The tensor's name after "blk.N.". NULL if GGUF has no such tensor.
const char *gguf_tensor_name(const ModelConfig *config, WeightName name);

// Fills in the orders and `is_converted`.
void gguf_describe(const ModelConfig *config, const char *name, Weights *weights);
