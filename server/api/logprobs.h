// A token's logprobs as OpenAI spells them, and the memory that they take.
#pragma once

#include "server/api/fields.h"

typedef struct {
    TokenScore chosen; // NaN for the first token of a prompt, which has no score
    const TokenScore *top;
    int top_count;
} ScoredToken;

static inline ScoredToken scored_token_of(const Event *event) {
    return (ScoredToken){{event->token, event->logprob}, event->top, event->top_count};
}

// Appends what logprobs call a token: its text, with U+FFFD for a part of a character, or its id.
void logprobs_name_token(Buffer *name, const Engine *engine, Token id, bool as_id);

// An item of a chat's logprobs: a token, with its alternatives.
void logprobs_put(JsonWriter *out, const Engine *engine, ScoredToken token, bool as_ids);

// As they are held and then written: at the least, and for this event.
size_t logprobs_least_bytes(int top_count);
size_t logprobs_count_bytes(const Engine *engine, const Event *event);
