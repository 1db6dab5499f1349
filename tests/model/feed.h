// Feeds one text to a runtime, as one or more sequences, with no scheduler in between.
#pragma once

#include "engine/runtime/runtime.h"

enum {
    MAX_COPIES = 4,
    FEED_DEPTH = 3,
};

typedef struct {
    const Token *tokens;
    int count;
    int first_scored; // rows before it get no logits
    int replica;
    int copies;             // of the sequence, which share each batch
    int chunks[MAX_COPIES]; // each copy's tokens a step; a negative one gives random sizes up to it
    int most_blocks; // if not 0, passes pause after up to so many, and other work comes between

    // Each step goes on with up to this many drafts: some right ones, and then some wrong ones.
    int drafts;
    // For a model with an MTP head. Once all the tokens are in, and `next` is known to follow them,
    // copy i drafts FEED_DEPTH - i tokens into guesses[i]. Any token of the text may be drafted.
    Token next;
    Guess (*guesses)[FEED_DEPTH];
} Feed;

// Returns [copies][count - first_scored][vocab_size] logits. The runtime needs a slot for each
// copy, and pages for all.
float *feed_run(Runtime *runtime, const Feed *feed);
