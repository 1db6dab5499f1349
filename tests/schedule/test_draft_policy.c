// The choice of drafts, in a simulation with a noisy clock.
#include <math.h>

#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "engine/schedule/draft_policy.h"
#include "tests/unit.h"

enum {
    MOST = 8,
    MAX_SEQUENCES = 32,
};

typedef struct {
    int sequences;
    double chance, cost;  // of a draft of the MTP head's
    double copied_chance; // if not 0, there are always MAX_DRAFTS of those too
} World;

static const double head_cost = 0.08; // the part of `cost` that goes into making a draft
static const Geometry dense = {1, .dense_weights = 1, .head_rows = 1000};
static int copied_drafts, predicted_drafts;

// The right token is always 1.
static Proposal propose(int count, double chance, bool is_copied) {
    static Random random;
    Proposal proposal = {.count = count};
    for (int i = 0; i < count; i++) {
        proposal.tokens[i] = random_unit(&random) < chance;
        proposal.kinds[i] = is_copied ? draft_kind_copied(20 + i) : draft_kind_predicted(i);
    }
    return proposal;
}

// Returns the tokens that a sequence gains.
static int check(DraftPolicy *policy, Acceptance *own, const DraftOffer *offer, World world) {
    const int made = MAX(offer->predicts * offer->depth, draft_policy_wants_trial(policy));
    const Proposal predicted = propose(made, world.chance, false);
    Token gained[MAX_DRAFTS + 1] = {1};
    int count = 1;
    while (count <= offer->depth && (offer->predicts ? &predicted : offer->free)->tokens[count - 1])
        gained[count++] = 1;
    acceptance_count(own, &policy->acceptance, &predicted, gained, count);
    acceptance_count(own, &policy->acceptance, offer->free, gained, count);
    *(offer->predicts ? &predicted_drafts : &copied_drafts) += offer->depth;
    return count;
}

// Tokens a second, as a multiple of those with no drafts.
static double run(DraftPolicy *policy, World world, int steps) {
    static Random random;
    Acceptance records[MAX_SEQUENCES] = {0};
    double tokens = 0, seconds = 0;
    copied_drafts = predicted_drafts = 0;
    for (int step = 0; step < steps; step++) {
        DraftOffer offers[MAX_SEQUENCES];
        Proposal copied[MAX_SEQUENCES];
        for (int i = 0; i < world.sequences; i++) {
            copied[i] =
                propose(world.copied_chance > 0 ? MAX_DRAFTS : 0, world.copied_chance, true);
            offers[i] = (DraftOffer){&records[i], &copied[i], .most_predicted = MOST};
        }
        draft_policy_choose(policy, offers, world.sequences, MAX_STEP_DRAFTS);
        DraftTiming timing = {.sequences = world.sequences};
        for (int i = 0; i < world.sequences; i++) {
            assert_in_range(offers[i].depth, 0, offers[i].predicts ? MOST : copied[i].count);
            timing.drafts += offers[i].depth;
            timing.head_turns = MAX(timing.head_turns, MAX(offers[i].predicts * offers[i].depth,
                                                           draft_policy_wants_trial(policy)));
            tokens += check(policy, &records[i], &offers[i], world);
        }
        assert_in_range(timing.drafts, 0, MAX_STEP_DRAFTS);
        timing.head_seconds = head_cost * timing.head_turns;
        timing.check_seconds = 1 + (world.cost - head_cost) * timing.drafts / world.sequences;
        seconds += timing.head_seconds + timing.check_seconds;
        timing.check_seconds *= 0.9 + 0.2 * random_unit(&random);
        draft_policy_time(policy, timing);
    }
    return tokens / world.sequences / seconds;
}

static double best_fixed_depth(World world) {
    double best = 1, tokens = 1;
    for (int depth = 1; depth <= MIN(MOST, MAX_STEP_DRAFTS / world.sequences); depth++) {
        tokens += pow(world.chance, depth);
        best = fmax(best, tokens / (1 + world.cost * depth));
    }
    return best;
}

TEST(drafts_that_are_never_right_cost_little_from_the_first_request_on) {
    for (int sequences = 1; sequences <= MAX_SEQUENCES; sequences *= 2) {
        DraftPolicy policy = draft_policy_create(&dense, false, 0);
        const double speed = run(&policy, (World){sequences, 0, 1, 0}, 64);
        if (speed < 0.95)
            fail_msg("%d at once: %g", sequences, speed);
    }
}

TEST(it_comes_near_the_best_fixed_depth_at_any_chance_and_cost) {
    static const double chances[] = {0.2, 0.6, 0.8, 0.95}, costs[] = {0.1, 0.3, 0.6, 1};
    for (int i = 0; i < 48; i++) {
        const World world = {(int[]){1, 4, 32}[i / 16], chances[i / 4 % 4], costs[i % 4], 0};
        DraftPolicy policy = draft_policy_create(&dense, false, 0);
        const double speed = run(&policy, world, 4000), best = best_fixed_depth(world);
        if (speed < (best > 1.1 ? 0.9 * best : 0.95))
            fail_msg("%d at %g and %g: %g, not %g", world.sequences, world.chance, world.cost,
                     speed, best);
    }
}

TEST(it_follows_a_change_in_either_direction) {
    const World bad = {1, 0, 0.3, 0}, good = {1, 0.9, 0.3, 0};
    DraftPolicy policy = draft_policy_create(&dense, false, 0);
    run(&policy, bad, 1000);
    assert_true(run(&policy, good, 400) > 0.85 * best_fixed_depth(good));
    assert_true(run(&policy, bad, 400) > 0.95);
}

TEST(it_takes_the_source_that_promises_more) {
    const World editing = {1, 0.7, 0.2, 0.97}, writing = {1, 0.7, 0.2, 0.3};
    DraftPolicy policy = draft_policy_create(&dense, false, 0);
    assert_true(run(&policy, editing, 400) > 2 * best_fixed_depth(editing));
    assert_true(copied_drafts > 20 * predicted_drafts);
    assert_true(run(&policy, writing, 1000) > 0.9 * best_fixed_depth(writing));
    assert_true(predicted_drafts > 5 * copied_drafts);
    assert_true(run(&policy, editing, 1000) > 2 * best_fixed_depth(editing));
}

TEST(a_fixed_depth_stays) {
    DraftPolicy policy = draft_policy_create(&dense, true, 0);
    assert_true(fabs(run(&policy, (World){2, 0, 0.5, 0}, 100) - 1 / (1 + 0.5 * MOST)) < 1e-9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(drafts_that_are_never_right_cost_little_from_the_first_request_on),
        cmocka_unit_test(it_comes_near_the_best_fixed_depth_at_any_chance_and_cost),
        cmocka_unit_test(it_follows_a_change_in_either_direction),
        cmocka_unit_test(it_takes_the_source_that_promises_more),
        cmocka_unit_test(a_fixed_depth_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
