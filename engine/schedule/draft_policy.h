// Chooses how many drafts each sequence gets, so that a step gives the most tokens a second.
//
// A sequence's next draft is accepted with some chance, and a step with d drafts a sequence takes
// 1 + cost * d times as long as one with none. Both are measured as requests run.
#pragma once

#include <stdbool.h>

enum {
    BATCH_CLASSES = 8 // by powers of two
};

// Of the drafts whose predecessors were accepted. Older ones count for less.
typedef struct {
    float hits, trials;
} Record;

typedef struct {
    int most;      // drafts a sequence
    bool is_fixed; // or else it gives each that many
    Record overall;
    float costs[BATCH_CLASSES];
    unsigned steps;

    int last_sequences;
    double last_depth, last_seconds;
} DraftPolicy;

DraftPolicy draft_policy_create(int most, bool is_fixed);

// Call it once a step, for the sequences that could take drafts.
void draft_policy_choose(DraftPolicy *policy, const Record *records, int count, int *depths);

// Whether a sequence with no drafts should make one all the same, to see if it would have been
// right.
bool draft_policy_wants_trial(const DraftPolicy *policy);

void draft_policy_count(DraftPolicy *policy, Record *record, bool is_hit);

// `sequences` is 0 for a step that read a prompt too.
void draft_policy_time(DraftPolicy *policy, int sequences, int drafts, double seconds);
