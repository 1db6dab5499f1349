// Chooses each step's drafts so that it gives the most tokens a second: for each sequence, some of
// those that it has for free, or some from the MTP head, or none.
//
// A check costs the further weights that its rows make the step read, and their arithmetic. The
// model's shape gives the amounts, and their prices are measured for each size of batch.
#pragma once

#include "engine/schedule/acceptance.h"
#include "engine/schedule/costs.h"

enum {
    BATCH_CLASSES = 8 // by powers of two
};

// What a sequence could have checked in this step.
typedef struct {
    const Acceptance *acceptance;
    const Proposal *free; // copied or forced, and so already made
    int most_predicted;

    // The answer.
    bool predicts;
    int depth;

    float chance; // that all up to its next draft are accepted; only the policy uses it
} DraftOffer;

// Of a step with drafts, beyond one without them, in shares of that step.
typedef struct {
    double weights, rows;
} CheckTerms;

typedef struct {
    CheckTerms prices;
    double covariance[2][2]; // of the prices, which a Kalman filter follows
    double head_turn;        // one draft of the MTP head's, for all sequences
} CheckCosts;

typedef struct {
    Geometry geometry;
    bool is_fixed; // it takes every draft, whether that pays or not
    float least_chance;
    Acceptance acceptance;
    CheckCosts costs[BATCH_CLASSES];
    unsigned steps;
    int last_sequences, last_drafts;
    double last_seconds;
} DraftPolicy;

DraftPolicy draft_policy_create(const Geometry *geometry, bool is_fixed, float least_chance);

// Call it once a step, for the sequences that could take drafts. They get at most `rows` in all.
void draft_policy_choose(DraftPolicy *policy, DraftOffer *offers, int count, int rows);

// Whether the MTP head should make a draft for those that get none of its, to see if it would have
// been right.
bool draft_policy_wants_trial(const DraftPolicy *policy);

typedef struct {
    int sequences; // 0 for a step that read a prompt too
    int drafts, head_turns;
    double check_seconds, head_seconds;
} DraftTiming;

void draft_policy_time(DraftPolicy *policy, DraftTiming timing);
