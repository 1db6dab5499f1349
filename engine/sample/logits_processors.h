// What a request does to a row of logits before a token is drawn: bias, penalties, bans and a mask.
#pragma once

#include "engine/base/sizes.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "engine/types/sampling.h"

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
    const uint64_t *mask; // or NULL; a bit for each token, and no others are picked
    const Token *banned;  // picked only if nothing else is allowed
    size_t banned_count;
    const TokenList *phrases; // each bans its last token, where the reply ends with its others
    size_t phrase_count;
    const Token *reply;
    size_t reply_count;
    size_t draft_count;  // the reply's last tokens, which are not in the history yet
    size_t window_count; // with a penalty_window: the tokens in it, which end where the reply does
    const TokenList *ends;      // for SAMPLER_INFILL: the tokens that stop the reply
    const Tokenizer *tokenizer; // likewise
    bool keep_logits;
    double draw; // uniform, from 0 up to 1
} SamplingMetadata;

bool sampling_has_penalties(const Sampling *sampling);

// Whether the processors change logits that must be kept.
bool logits_processors_need_copy(const SamplingMetadata *metadata);

// Changes only the scores of `ids`, which begin at a multiple of 64, so threads may work on one row
// at once. They share `scratch`, which has room for `allowed_count`.
void logits_processors_apply(const SamplingMetadata *metadata, float *scores, Range ids,
                             TokenScore *scratch);
