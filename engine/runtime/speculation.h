// --speculative-config.
#pragma once

#include "engine/base/sizes.h"
#include "engine/types/options.h"

typedef struct {
    // Drafts of one request in a step, by their source. Either may be 0.
    int most_predicted; // by the MTP head
    int most_copied;    // from the suffix index, or from a grammar
    int step_rows; // for all requests together; each takes memory, in the log of the delta layers
    bool is_fixed; // it takes all, whether they pay or not
    float least_chance; // of a draft that it takes otherwise

    int draft_vocabulary; // for the MTP head; see ModelConfig

    int shortest_match; // in tokens
    float match_factor; // the most drafts for each token that matches
    bool keeps_replies; // for later requests with the same salt

    // The user has named no method, so it must never be why a model fails to start.
    bool is_optional;
    Error given_way; // why some of it was then dropped, for the log
} Speculation;

Status speculation_read(const EngineOptions *options, Speculation *speculation, Error *error);

static inline int speculation_depth(const Speculation *speculation) {
    return MAX(speculation->most_predicted, speculation->most_copied);
}

// If it is optional, drops the MTP head and most rows, or if that is gone, all the rest. False if
// it drops nothing.
bool speculation_give_way(Speculation *speculation, const char *reason);

// Tells the user what drafts there are.
void speculation_log(const Speculation *speculation);
