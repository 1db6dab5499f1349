#include "engine/schedule/acceptance.h"

#include "engine/base/sizes.h"

static const int least_matched[DRAFT_FORCED] = {2, 3, 4, 6, 9, 16, 32, 64};

// Before anything has been measured.
static const float prior[DRAFT_PREDICTED + 1] = {
    0.25F, 0.35F, 0.5F, 0.6F, 0.75F, 0.85F, 0.93F, 0.96F, 0.85F, 0.5F, 0.4F,
};

DraftKind draft_kind_copied(int matched) {
    DraftKind kind = DRAFT_COPIED;
    while (kind + 1 < DRAFT_FORCED && least_matched[kind + 1] <= matched)
        kind++;
    return kind;
}

DraftKind draft_kind_predicted(int index) {
    return MIN(DRAFT_PREDICTED + index, DRAFT_KINDS - 1);
}

// As if there had been `weight` more trials with that chance.
static float estimate(struct Trials trials, float chance, float weight) {
    return (trials.hits + weight * chance) / (trials.count + weight);
}

// The head's later drafts are seen only once they are made, so each starts out as good as the last.
static float overall_chance(const Acceptance *overall, DraftKind kind) {
    const float first = kind > DRAFT_PREDICTED ? overall_chance(overall, kind - 1) : prior[kind];
    return estimate(overall->of_kind[kind], first, 3);
}

float acceptance_chance(const Acceptance *own, const Acceptance *overall, DraftKind kind) {
    return estimate(own->of_kind[kind], overall_chance(overall, kind), 4);
}

static void add_trial(struct Trials *trials, bool is_hit, float memory) {
    trials->hits = memory * trials->hits + (float)is_hit;
    trials->count = memory * trials->count + 1;
}

void acceptance_count(Acceptance *own, Acceptance *overall, const Proposal *proposal,
                      const Token *tokens, int count) {
    bool is_hit = true;
    for (int i = 0; i < MIN(proposal->count, count) && is_hit; i++) {
        is_hit = proposal->tokens[i] == tokens[i];
        add_trial(&own->of_kind[proposal->kinds[i]], is_hit, 0.98F);
        add_trial(&overall->of_kind[proposal->kinds[i]], is_hit, 0.995F);
    }
}
