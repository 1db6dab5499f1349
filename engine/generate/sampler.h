// From a row of logits to a token, in vLLM's order: bias, penalties, temperature, min_p, top_k,
// top_p.
//
// A row is a megabyte, so it is read once, for the maximum of each block of tokens. After that only
// the blocks that can matter are read again.
#pragma once

#include "engine/engine.h"
#include "engine/kernel/kernel.h"

enum {
    MAX_TOP_LOGPROBS = 20
};

typedef struct {
    Token token;   // -1 if the logits were not finite
    float logprob; // this and `top` are filled only on request
    int rank;      // of the token, from 1; filled only for a prompt's
    int top_count;
    TokenScore top[MAX_TOP_LOGPROBS];
} Pick;

// One thread's means of sampling.
typedef struct {
    const Kernels *kernels;
    int vocab_size;
    int token_count;        // ids from here on have no token, and are never picked
    float *scores;          // [vocab_size]
    TokenScore *candidates; // [vocab_size]
    float *maxima, *sums;   // [blocks]
} Sampler;

Sampler sampler_create(const Kernels *kernels, int vocab_size, int token_count);
void sampler_free(Sampler *sampler);

// The tokens of one sequence so far, for penalties. A zeroed History is empty.
typedef struct {
    TokenList distinct;
    int *marks; // [vocab_size]: 0 if unseen, else 1 + the number of times it was generated
} History;

void history_add(History *history, int vocab_size, Token id, bool generated);
void history_free(History *history);

typedef struct {
    Sampling sampling;
    const History *history;
    const TokenScore *bias;
    size_t bias_count;
    const Token *allowed; // if there are any, no others are picked
    size_t allowed_count; // at most vocab_size
    const Token *banned;  // picked only if nothing else is allowed
    size_t banned_count;
    const TokenList *phrases; // each bans its last token, where the reply ends with its others
    size_t phrase_count;
    const Token *reply;
    size_t reply_count;
    bool keep_logits;
    double draw; // uniform, from 0 up to 1
} SampleRules;

bool sampling_has_penalties(const Sampling *sampling);

// -1 if the logits are not finite. Overwrites them, unless the rules keep them.
Token sampler_choose(const Sampler *sampler, float *logits, const SampleRules *rules);

// The model's own log-probability of `token`, and its `top_count` best tokens.
Pick sampler_score(const Sampler *sampler, const float *logits, Token token, int top_count);

// How many logits are at least `token`'s.
int sampler_rank(const Sampler *sampler, const float *logits, Token token);
