// One prompt, and how its reply is to be made.
#pragma once

#include "engine/types/answer.h"
#include "engine/types/chat.h"
#include "engine/types/images.h"
#include "engine/types/sampling.h"

enum {
    MAX_TOKENS_FILL_CONTEXT = -1
};

// Ends a reply whose last tokens are one pattern, `min_count` times over. Zeroed, it is off.
typedef struct {
    int min_pattern_size, max_pattern_size; // in tokens
    int min_count;
} RepetitionLimit;

// engine_submit copies all that it needs, but for the chat's tools.
typedef struct {
    const Token *prompt;
    size_t prompt_count;
    const ImageList *images; // those of the messages that gave the prompt, or NULL
    int max_tokens;          // 0 only reads the prompt
    int min_tokens;
    Sampling sampling;
    bool has_seed;
    uint64_t seed;
    const TokenScore *logit_bias;
    size_t logit_bias_count;
    const Token *allowed_token_ids; // if there are any, the reply has no others
    size_t allowed_token_count;
    const Str *bad_words;
    size_t bad_word_count;
    int64_t priority; // lower goes first, under the scheduling policy "priority"

    Str cache_salt;       // requests share the prefix cache only with those that have the same
    bool may_approximate; // reuse what follows an edit too
    bool skip_reading_prefix_cache;

    const Str *stop;
    size_t stop_count;
    const Token *stop_token_ids;
    size_t stop_token_count;
    RepetitionLimit repetition;
    bool ignore_eos;
    bool include_stop_str_in_output;
    bool skip_special_tokens;
    const ChatParams *chat; // NULL if the reply is plain text
    AnswerForm form;        // of what follows any reasoning; unless it is free, ignore_eos is off

    bool logprobs;                  // score each generated token
    bool prompt_logprobs;           // score each token of the prompt but the first
    int top_logprobs;               // how many alternatives come with each score
    const Token *logprob_token_ids; // if there are any, a generated token's alternatives
    size_t logprob_token_count;
} Request;
