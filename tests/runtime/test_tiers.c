#include "engine/backend/tier.h"
#include "tests/unit.h"

// The first release hashed a tier's place in this list into the key of each stored prefix.
TEST(the_released_tiers_keep_their_names_and_cache_ids) {
    static const char *const released[] = {"reference", "avx2", "avx512", "amx"};
    for (size_t i = 0; i < COUNT_OF(released); i++) {
        assert_non_null(tier_named(released[i]));
        assert_int_equal(tier_named(released[i])->cache_id, i);
    }
}

TEST(no_two_tiers_share_a_name_a_cache_id_or_a_peak) {
    FOR_EACH_TIER (a)
        FOR_EACH_TIER (b)
            assert_true(a == b || (strcmp(a->name, b->name) != 0 && a->cache_id != b->cache_id &&
                                   a->peak != b->peak));
}

TEST(each_tier_builds_on_a_slower_one_and_in_the_end_on_the_reference) {
    FOR_EACH_TIER (tier) {
        assert_true(!tier->base || tier_named(tier->base)->peak < tier->peak);
        assert_true(tier_includes(tier, tier_named("reference")));
    }
    assert_true(tier_includes(tier_named("amx"), tier_named("avx2")));
    assert_false(tier_includes(tier_named("avx2"), tier_named("amx")));
}

TEST(the_choice_is_the_best_that_runs_within_the_cap) {
    FOR_EACH_TIER (cap) {
        const Tier *chosen = tier_choose(cap).tier;
        assert_true(tier_includes(cap, chosen));
        FOR_EACH_TIER (other)
            if (tier_can_run(other))
                assert_true(other->peak <=
                            (tier_includes(cap, other) ? chosen : tier_choose(NULL).tier)->peak);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_released_tiers_keep_their_names_and_cache_ids),
        cmocka_unit_test(no_two_tiers_share_a_name_a_cache_id_or_a_peak),
        cmocka_unit_test(each_tier_builds_on_a_slower_one_and_in_the_end_on_the_reference),
        cmocka_unit_test(the_choice_is_the_best_that_runs_within_the_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
