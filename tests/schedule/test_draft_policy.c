// The adaptive depth, in a simulation with a noisy clock.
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
    double chance, cost; // of a draft
} World;

static const double trial_cost = 0.08;

// Tokens a second, as a multiple of those with no drafts.
static double run(DraftPolicy *policy, World world, int steps) {
    static Random random;
    Record records[MAX_SEQUENCES] = {0};
    double tokens = 0, seconds = 0;
    for (int step = 0; step < steps; step++) {
        int depths[MAX_SEQUENCES], drafts = 0, trials = 0;
        draft_policy_choose(policy, records, world.sequences, depths);
        const int least = draft_policy_wants_trial(policy);
        for (int i = 0; i < world.sequences; i++) {
            assert_in_range(depths[i], 0, MOST);
            drafts += depths[i];
            trials += depths[i] < least;
            tokens++;
            for (int draft = 0, is_hit = true; is_hit && draft < MAX(depths[i], least); draft++) {
                is_hit = random_unit(&random) < world.chance;
                draft_policy_count(policy, &records[i], is_hit);
                tokens += is_hit && draft < depths[i];
            }
        }
        const double time = 1 + (world.cost * drafts + trial_cost * trials) / world.sequences;
        draft_policy_time(policy, world.sequences, drafts,
                          time * (0.9 + 0.2 * random_unit(&random)));
        seconds += time;
    }
    return tokens / world.sequences / seconds;
}

static double best_fixed_depth(World world) {
    double best = 1, tokens = 1;
    for (int depth = 1; depth <= MOST; depth++) {
        tokens += pow(world.chance, depth);
        best = fmax(best, tokens / (1 + world.cost * depth));
    }
    return best;
}

TEST(drafts_that_are_never_right_cost_little_from_the_first_request_on) {
    for (int sequences = 1; sequences <= MAX_SEQUENCES; sequences *= 2) {
        DraftPolicy policy = draft_policy_create(MOST, false);
        assert_true(run(&policy, (World){sequences, 0, 1}, 64) >= 0.95);
    }
}

TEST(it_comes_near_the_best_fixed_depth_at_any_chance_and_cost) {
    static const double chances[] = {0.2, 0.6, 0.8, 0.95}, costs[] = {0.1, 0.3, 0.6, 1};
    for (int i = 0; i < 48; i++) {
        const World world = {(int[]){1, 4, 32}[i / 16], chances[i / 4 % 4], costs[i % 4]};
        DraftPolicy policy = draft_policy_create(MOST, false);
        const double speed = run(&policy, world, 4000), best = best_fixed_depth(world);
        if (speed < (best > 1.1 ? 0.9 * best : 0.95))
            fail_msg("%d at %g and %g: %g, not %g", world.sequences, world.chance, world.cost,
                     speed, best);
    }
}

TEST(it_follows_a_change_in_either_direction) {
    const World bad = {1, 0, 0.3}, good = {1, 0.9, 0.3};
    DraftPolicy policy = draft_policy_create(MOST, false);
    run(&policy, bad, 1000);
    assert_true(run(&policy, good, 400) > 0.85 * best_fixed_depth(good));
    assert_true(run(&policy, bad, 400) > 0.95);
}

TEST(a_fixed_depth_stays) {
    DraftPolicy policy = draft_policy_create(MOST, true);
    assert_true(fabs(run(&policy, (World){2, 0, 0.5}, 100) - 1 / (1 + 0.5 * MOST)) < 1e-9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(drafts_that_are_never_right_cost_little_from_the_first_request_on),
        cmocka_unit_test(it_comes_near_the_best_fixed_depth_at_any_chance_and_cost),
        cmocka_unit_test(it_follows_a_change_in_either_direction),
        cmocka_unit_test(a_fixed_depth_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
