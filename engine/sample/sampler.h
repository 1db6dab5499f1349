// From a row of logits to a token, in vLLM's order: bias, penalties, temperature, min_p, top_k,
// top_p.
//
// A row is a megabyte, so all the threads reduce it together: they apply the processors, and sum up
// each block of tokens. One thread then reads again only the blocks that can matter.
#pragma once

#include "engine/kernel/kernel.h"
#include "engine/sample/logits_processors.h"

typedef struct {
    Token token;          // -1 if the logits were not finite
    float logprob;        // this and `top` are filled only on request
    int rank;             // of the token, from 1; filled only for a prompt's
    bool is_forced_close; // the token is a </think> that the reasoning budget has forced
    int top_count;
    TokenScore *top; // [top_count], which the holder of the SampledToken frees
} SampledToken;

// By block of tokens.
typedef struct {
    float *maxima;
    float *sums; // of weights, with the block's best token's as 1
} BlockStats;

// The means of sampling one row.
typedef struct {
    const Kernels *kernels;
    int vocab_size;
    int token_count;           // ids from here on have no token, and are never picked
    float *scores;             // [vocab_size]
    TokenScore *candidates;    // [vocab_size]
    BlockStats processed, raw; // of the logits after the processors, and before
} Sampler;

Sampler sampler_create(const Kernels *kernels, int vocab_size, int token_count);
void sampler_free(Sampler *sampler);

// Reduces one of `parts` of a row; threads may do different ones at once. It overwrites the logits,
// unless `metadata` keeps them or is NULL. The calls below need every part done.
void sampler_reduce(const Sampler *sampler, float *logits, const SamplingMetadata *metadata,
                    int part, int parts);

// -1 if the logits are not finite.
Token sampler_choose(const Sampler *sampler, const float *logits, const SamplingMetadata *metadata);

// The model's own log-probability of `token`, and those of `top_count` tokens: the `listed` ones,
// or with NULL the best. sampler_reduce must have kept the logits.
SampledToken sampler_score(const Sampler *sampler, const float *logits, Token token, int top_count,
                           const Token *listed);

// How many logits are at least `token`'s.
int sampler_rank(const Sampler *sampler, const float *logits, Token token);
