// What the converters of llama.cpp and Ollama make of each tensor's name, and of its order.
#pragma once

#include "engine/base/str.h"
#include "engine/load/checkpoint/checkpoint.h"

// The name that the weight has among `tensors`, or would have.
void gguf_tensor_name(const Tensors *tensors, const ModelConfig *config, WeightName name, char *out,
                      size_t size);

// Fills in the orders and `is_converted`.
void gguf_describe(const Tensors *tensors, const ModelConfig *config, WeightName name,
                   Weights *weights);

// False for a tensor that may change the weights in a way that is not implemented.
bool gguf_is_understood(Str name);

// Ollama's models have their vision tower in the same file.
bool gguf_is_of_tower(Str name);
