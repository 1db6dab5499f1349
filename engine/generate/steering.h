// The tokens that a chat reply is made to write: the end of reasoning that has used up its budget,
// or that would leave out an answer which the request demands, and the line breaks after that.
#pragma once

#include "engine/base/tokens.h"

typedef enum {
    STEER_NO_MORE,
    STEER_MAY_THINK, // the reply's first token decides
    STEER_THINKING,
    STEER_WRITING, // the opening
} SteeringPhase;

// A zeroed Steering forces nothing.
typedef struct {
    SteeringPhase phase;
    Token think_open, think_close;
    int budget;        // tokens of reasoning that are left, or -1 for any number
    bool must_answer;  // the reply may not end while it reasons
    TokenList opening; // of the answer
    size_t written;
} Steering;

// The token to write in place of `sampled`, which would end the reply if `is_stop`.
Token steering_choose(const Steering *steering, Token sampled, bool is_stop);

// Whether the next token can be a part of the answer, and not of the reasoning or its markup.
static inline bool steering_may_answer(const Steering *steering) {
    return steering->phase == STEER_NO_MORE || steering->phase == STEER_MAY_THINK;
}

// True if the token is a part of the answer.
bool steering_advance(Steering *steering, Token written);
void steering_free(Steering *steering);
