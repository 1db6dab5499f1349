#include "engine/schedule/draft_policy.h"

#include <math.h>

#include "engine/base/sizes.h"

enum {
    TRIAL_PERIOD = 8,  // steps
    PROBE_PERIOD = 16, // between steps at another depth, which show the cost
};

static int batch_class(int sequences) {
    return MIN(__builtin_ctzl(next_power_of_two(sequences)), BATCH_CLASSES - 1);
}

// A larger batch has less arithmetic to spare.
DraftPolicy draft_policy_create(int most, bool is_fixed) {
    DraftPolicy policy = {.most = most, .is_fixed = is_fixed};
    for (int i = 0; i < BATCH_CLASSES; i++)
        policy.costs[i] = fminf(0.35F + 0.15F * (float)i, 1);
    return policy;
}

// A sequence with a short record is taken to be like the others.
static float chance(const DraftPolicy *policy, Record record) {
    const float overall = (policy->overall.hits + 1) / (policy->overall.trials + 2);
    return (record.hits + 4 * overall) / (record.trials + 4);
}

// Gives each sequence the drafts that are likelier than `bar` to be accepted. Returns the tokens
// that this is expected to give in the time of a step with no drafts, for each sequence.
static float deal(const DraftPolicy *policy, const Record *records, int count, float bar,
                  int *depths) {
    float tokens = (float)count, drafts = 0;
    for (int i = 0; i < count; i++) {
        const float each = chance(policy, records[i]);
        float all = each;
        for (depths[i] = 0; depths[i] < policy->most && all > bar; depths[i]++) {
            tokens += all;
            drafts++;
            all *= each;
        }
    }
    return tokens / ((float)count + policy->costs[batch_class(count)] * drafts);
}

void draft_policy_choose(DraftPolicy *policy, const Record *records, int count, int *depths) {
    if (policy->is_fixed) {
        deal(policy, records, count, -1, depths);
        return;
    }
    // A draft pays if it gives more than the step's rate does in the same time. Each round raises
    // the rate, and a few reach the best.
    float rate = 1;
    for (int round = 0; round < 4; round++)
        rate = deal(policy, records, count, rate * policy->costs[batch_class(count)], depths);

    if (++policy->steps % PROBE_PERIOD != 0)
        return;
    for (int i = 0; i < count; i++)
        depths[i] = depths[i] > 0 ? depths[i] - 1 : chance(policy, records[i]) > 0.5F;
}

bool draft_policy_wants_trial(const DraftPolicy *policy) {
    return policy->overall.trials < 4 || policy->steps % TRIAL_PERIOD == 0;
}

static void add_trial(Record *record, bool is_hit, float memory) {
    record->hits = memory * record->hits + (float)is_hit;
    record->trials = memory * record->trials + 1;
}

void draft_policy_count(DraftPolicy *policy, Record *record, bool is_hit) {
    add_trial(record, is_hit, 0.95F);
    add_trial(&policy->overall, is_hit, 0.99F);
}

// Only the ratio of two steps in a row is used, since a step's time drifts with its contexts. The
// cost moves a part of the way to the value that would have predicted that ratio.
void draft_policy_time(DraftPolicy *policy, int sequences, int drafts, double seconds) {
    const double depth = (double)drafts / MAX(sequences, 1), last = policy->last_depth;
    if (sequences > 0 && sequences == policy->last_sequences && depth != last && seconds > 0 &&
        policy->last_seconds > 0) {
        float *cost = &policy->costs[batch_class(sequences)];
        const double now = 1 + *cost * depth, before = 1 + *cost * last;
        const double surprise = log(seconds / policy->last_seconds * before / now);
        const double slope = depth / now - last / before;
        const double change = fmax(-0.4, fmin(surprise, 0.4)) * slope / (slope * slope + 0.1) / 4;
        *cost = (float)fmax(0.02, fmin(*cost + change, 1.5));
    }
    policy->last_sequences = sequences;
    policy->last_depth = depth;
    policy->last_seconds = seconds;
}
