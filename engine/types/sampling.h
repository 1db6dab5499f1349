// How a token is chosen from its logits.
#pragma once

#include "engine/base/tokens.h"

typedef enum {
    SAMPLER_NONE,
    SAMPLER_TEMPERATURE,
    SAMPLER_TOP_K, // with a top_k above 0
    SAMPLER_TOP_P,
    SAMPLER_MIN_P,
    SAMPLER_INFILL, // needs a tokenizer, a free answer and a small top_k before it; no cut follows
    SAMPLER_KINDS,
} SamplerKind;

typedef struct {
    float temperature; // 0 is greedy
    int top_k;         // 0 is off
    float top_p, min_p;
    float presence_penalty, frequency_penalty; // count generated tokens
    float repetition_penalty;                  // counts the prompt too

    // As in llama.cpp. With these zeroed, sampling is as in vLLM.
    int penalty_window;               // all penalties count just the last tokens, the prompt's too
    SamplerKind chain[SAMPLER_KINDS]; // only these apply, in this order, up to a SAMPLER_NONE
} Sampling;

typedef struct {
    Token id;
    float value;
} TokenScore;
