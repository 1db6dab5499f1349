// What a call asks of the engine, in no dialect; and readers of the fields that dialects share.
// A bad field fails the call. These check types and sizes; the engine checks ranges of sampling.
#pragma once

#include "server/api/fields.h"

enum {
    MAX_N = 128,
    MAX_CHOICES = 1024, // prompts times `n`
    MAX_STOP_STRINGS = 64,
    MAX_STRING_BYTES = 1024,  // of a stop string, a bad word or a salt
    MAX_LISTED_TOKENS = 1024, // in stop_token_ids, and in logit_bias
};

typedef struct {
    Tokens tokens;
    Str echo; // put in front of the reply
} Prompt;

// Everything in it lives as long as the call.
typedef struct {
    Request request; // but for its prompt
    const Prompt *prompts;
    size_t prompt_count;
    size_t n; // choices for each prompt
    bool stream, include_usage, continuous_usage, return_progress;
    bool return_token_ids, tokens_as_ids;
    int prompt_logprobs; // alternatives for each of the prompt's tokens; -1 if not asked for
    int prompt_limit;    // truncate_prompt_tokens: 0 is off, and -1 is whatever fits
    bool truncate_right;
} CompletionRequest;

// Reads vLLM's sampling parameters, for one choice that may fill the context. Prompts, max_tokens,
// logprobs and the answer's form are left to the dialect, which also names its stop strings.
void completion_read(Call *call, const char *stop_field, CompletionRequest *completion);

// Parts of that: "seed"; "cache_salt", "prefix_reuse" and "priority"; and the stop strings.
void completion_read_seed(Call *call, Request *request);
void completion_read_scheduling(Call *call, Request *request);
void completion_read_stops(Call *call, const char *name, bool skips_empty, Request *request);

// A number of alternatives, within --max-logprobs. -1 in the field is the whole vocabulary.
int completion_read_top_count(Call *call, const char *name, int fallback);

// A list or a map with an entry for each of a few tokens.
const Json *field_of_tokens(Call *call, const char *name, JsonType type);

// Cuts a prompt down, if that was asked for. max_tokens must have been set.
Tokens completion_truncate(const Call *call, const CompletionRequest *completion, Tokens prompt);

// What the engine is asked for the choice with this index.
Request completion_choice(const CompletionRequest *completion, size_t index);

// A prompt counts once, however many choices it has.
size_t completion_count_prompt_tokens(const CompletionRequest *completion);

// Checks it against the limits, and claims the memory that is known before the model runs.
Status completion_admit(Call *call, const CompletionRequest *completion);
