// Pairs the text of an answer with the logprobs of its tokens. Text may come later than its tokens,
// and the tokens of tags and calls give none.
#pragma once

#include "engine/engine.h"

// Zeroed, it is empty and ready. It holds the tokens whose text has not come yet.
typedef struct {
    Buffer bytes, json; // of the tokens, and of their scores
    struct TokenEnd {
        size_t byte, json;
    } * ends;
    size_t count, capacity;
} TextScores;

void text_scores_add(TextScores *scores, const Engine *engine, const Event *event);

// Appends the scores of the tokens that spell `text`, each behind a comma, and forgets those
// before.
void text_scores_take(TextScores *scores, Str text, Buffer *out);

void text_scores_free(TextScores *scores);
