// The tokens that a chat reply is made to write: the end of reasoning that has used up its budget,
// and the opening of a call that the request demands.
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
    bool must_call;    // the opening is owed even if reasoning ends by itself
    TokenList opening; // of the answer
    size_t written;
} Steering;

// The token to write in place of `sampled`, which would end the reply if `is_stop`.
Token steering_choose(const Steering *steering, Token sampled, bool is_stop);

void steering_advance(Steering *steering, Token written);
void steering_free(Steering *steering);
