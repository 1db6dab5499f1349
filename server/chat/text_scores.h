// Pairs the text of an answer with the logprobs of its tokens. Text may come later than its tokens,
// and the tokens of tags and calls give none.
#pragma once

#include "server/api/logprobs.h"

// Zeroed, it is empty and ready. It holds the tokens whose text has not come yet.
typedef struct {
    Buffer bytes, json; // of the tokens, and of their scores, with nothing between them
    struct TokenEnd {
        size_t byte, json;
    } * ends;
    size_t count, capacity;
} TextScores;

void text_scores_add(TextScores *scores, const Engine *engine, const Event *event);

// Puts the scores of the tokens that spell `text`, and forgets those before.
void text_scores_take(TextScores *scores, Str text, JsonWriter *out);

void text_scores_free(TextScores *scores);
