// llama.cpp's samplers, which work one after another on a list of candidates.
#pragma once

#include "engine/sample/logits_processors.h"

// Their values are weights, which need not add up to 1.
typedef struct {
    TokenScore *items; // best first, until SAMPLER_INFILL has run
    int count;
    double unlisted; // the weight of all other tokens, until a sampler cuts them off
} Candidates;

// Applies the samplers from `first` to the end of the request's chain, and draws a token.
Token chain_draw(Candidates candidates, const SamplerKind *first, const SamplingMetadata *metadata);
