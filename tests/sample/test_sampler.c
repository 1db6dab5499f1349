// Each case sweeps the draw from 0 to 1, and compares each token's share with one worked by hand.
#include "engine/backend/tier.h"
#include "engine/base/random.h"
#include "engine/sample/sampler.h"
#include "tests/unit.h"

enum {
    VOCABULARY = 5, // the last id has no token
    TOKENS = 4,
    DRAWS = 2000,
};

static Kernels kernels;
static const History no_history;
static const Sampling plain = {.temperature = 1, .top_p = 1, .repetition_penalty = 1};
static const float odds[VOCABULARY] = {2, 4, 1, 3, 10};

static void logits_of(const float *weights, float *logits) {
    for (int i = 0; i < VOCABULARY; i++)
        logits[i] = logf(weights[i]);
}

// In parts, as threads do it.
static void stats(const Sampler *sampler, float *logits, const SamplingMetadata *metadata) {
    for (int part = 2; part >= 0; part--)
        sampler_reduce(sampler, logits, metadata, part, 3);
}

static Token choose(const Sampler *sampler, float *logits, const SamplingMetadata *metadata) {
    stats(sampler, logits, metadata);
    return sampler_choose(sampler, logits, metadata);
}

static SampledToken score(const Sampler *sampler, float *logits, Token token, int top_count) {
    stats(sampler, logits, NULL);
    return sampler_score(sampler, logits, token, top_count, NULL);
}

// `expected` need not sum to 1.
static void assert_shares(SamplingMetadata metadata, const double expected[TOKENS]) {
    Sampler sampler = sampler_create(&kernels, VOCABULARY, TOKENS);
    metadata.history = metadata.history ? metadata.history : &no_history;

    int counts[TOKENS] = {0};
    for (int i = 0; i < DRAWS; i++) {
        float logits[VOCABULARY];
        logits_of(odds, logits);
        metadata.draw = (double)i / DRAWS;
        const Token id = choose(&sampler, logits, &metadata);
        assert_in_range(id, 0, TOKENS - 1);
        counts[id]++;
    }
    const double total = expected[0] + expected[1] + expected[2] + expected[3];
    for (int id = 0; id < TOKENS; id++)
        if (fabs(counts[id] - DRAWS * expected[id] / total) > (expected[id] > 0 ? 1.5 : 0))
            fail_msg("token %d came %d times, not %.1f", id, counts[id],
                     DRAWS * expected[id] / total);
    sampler_free(&sampler);
}

static void assert_cut(Sampling sampling, const double expected[TOKENS]) {
    sampling.repetition_penalty = 1;
    assert_shares((SamplingMetadata){.sampling = sampling}, expected);
}

TEST(temperature_reshapes_and_zero_is_greedy) {
    assert_cut(plain, (double[]){2, 4, 1, 3});
    assert_cut((Sampling){.temperature = 0.5F, .top_p = 1}, (double[]){4, 16, 1, 9});
    assert_cut((Sampling){.temperature = 0, .top_p = 1}, (double[]){0, 1, 0, 0});
}

TEST(each_cut_works_on_what_the_last_left) {
    assert_cut((Sampling){.temperature = 1, .top_p = 1, .top_k = 2}, (double[]){0, 4, 0, 3});
    assert_cut((Sampling){.temperature = 1, .top_p = 1, .top_k = 99}, (double[]){2, 4, 1, 3});
    assert_cut((Sampling){.temperature = 1, .top_p = 0.75F}, (double[]){2, 4, 0, 3});
    assert_cut((Sampling){.temperature = 1, .top_p = 0.01F}, (double[]){0, 4, 0, 0});
    assert_cut((Sampling){.temperature = 1, .top_p = 1, .min_p = 0.6F}, (double[]){0, 4, 0, 3});
    // 7 of the 9 that are left reach 0.75.
    assert_cut((Sampling){.temperature = 1, .top_p = 0.75F, .top_k = 3}, (double[]){0, 4, 0, 3});
    assert_cut((Sampling){.temperature = 1, .top_p = 0.75F, .min_p = 0.3F}, (double[]){0, 4, 0, 3});
}

TEST(a_wide_nucleus_is_found) {
    enum {
        COUNT = 5000
    };
    static float flat[COUNT];
    Sampler sampler = sampler_create(&kernels, COUNT, COUNT);
    SamplingMetadata metadata = {.sampling = plain, .history = &no_history, .draw = 0.99999};
    metadata.sampling.top_p = 0.5F;
    assert_int_equal(choose(&sampler, flat, &metadata), COUNT / 2 - 1);
    sampler_free(&sampler);
}

enum {
    WIDE = 5003 // ten of the sampler's blocks, the last of them short
};

// One token of weight 1, among light ones: 4 in 5 weigh 0.00005, and the others 0.0002.
TEST(light_tokens_get_their_share) {
    enum {
        TRIALS = 20000
    };
    static float logits[WIDE];
    double weights[3] = {0};
    int kinds[WIDE], counts[3] = {0};
    for (int id = 0; id < WIDE; id++) {
        kinds[id] = id == 3000 ? 2 : id % 5 == 0;
        const double weight = ((double[]){0.00005, 0.0002, 1})[kinds[id]];
        logits[id] = (float)log(weight);
        weights[kinds[id]] += weight;
    }
    Sampler sampler = sampler_create(&kernels, WIDE, WIDE);
    SamplingMetadata metadata = {.sampling = plain, .history = &no_history};
    Random random = {1};
    for (int i = 0; i < TRIALS; i++) {
        metadata.draw = random_unit(&random);
        counts[kinds[choose(&sampler, logits, &metadata)]]++;
    }
    for (int kind = 0; kind < 3; kind++) {
        const double expected = TRIALS * weights[kind] / (weights[0] + weights[1] + weights[2]);
        assert_true(fabs(counts[kind] - expected) < 4 * sqrt(expected));
    }
    sampler_free(&sampler);
}

// The logits take few values, so that there are ties across blocks.
TEST(the_best_of_many_blocks_are_those_of_a_plain_search) {
    static float logits[WIDE];
    Sampler sampler = sampler_create(&kernels, WIDE, WIDE);
    Random random = {2};
    for (int levels = 1; levels < 100000; levels *= 7) {
        for (int id = 0; id < WIDE; id++)
            logits[id] = (float)random_below(&random, levels) / (float)levels;
        const int count = levels % 2 + levels % 199;
        const SampledToken sampled = score(&sampler, logits, 0, count);
        for (int rank = 0; rank < count; rank++) {
            Token best = 0;
            for (int id = 1; id < WIDE; id++)
                best = logits[id] > logits[best] ? id : best;
            assert_int_equal(sampled.top[rank].id, best);
            logits[best] = -1;
        }
        free(sampled.top);
    }
    sampler_free(&sampler);
}

TEST(a_phrase_is_banned_only_at_its_end_and_allowed_tokens_come_before_bans) {
    const TokenList phrases[] = {{(Token[]){2, 1}, 2, 2}, {(Token[]){0, 3}, 2, 2}};
    SamplingMetadata metadata = {.sampling = plain, .phrases = phrases, .phrase_count = 2};
    metadata.reply = (Token[]){0, 2};
    assert_shares(metadata, (double[]){2, 4, 1, 3});
    metadata.reply_count = 2;
    assert_shares(metadata, (double[]){2, 0, 1, 3});
    metadata.allowed = (Token[]){1, 2, 3};
    metadata.allowed_count = 3;
    assert_shares(metadata, (double[]){0, 0, 1, 3});
    metadata.allowed_count = 1;
    assert_shares(metadata, (double[]){0, 1, 0, 0});
}

TEST(only_the_repetition_penalty_counts_the_prompt) {
    History history = {0};
    history_add(&history, VOCABULARY, 1, false);
    history_add(&history, VOCABULARY, 3, true);
    history_add(&history, VOCABULARY, 3, true);

    SamplingMetadata metadata = {.sampling = plain, .history = &history};
    metadata.sampling.presence_penalty = logf(3);
    metadata.sampling.frequency_penalty = logf(2);
    assert_shares(metadata, (double[]){2, 4, 1, 3.0 / 3 / 4});
    metadata.sampling = plain;
    metadata.sampling.repetition_penalty = 2;
    assert_shares(metadata, (double[]){2, 2, 1, sqrt(3)});
    history_free(&history);
}

TEST(bias_adds_and_a_ban_wins) {
    const TokenScore bias[] = {{2, logf(5)}, {0, 100}};
    assert_shares((SamplingMetadata){.sampling = plain,
                                     .bias = bias,
                                     .bias_count = 2,
                                     .banned = (Token[]){0},
                                     .banned_count = 1},
                  (double[]){0, 4, 5, 3});
}

// Tokens in three different parts stand out, each with twice the odds of the last.
TEST(every_part_gets_its_rules_and_the_logits_are_kept) {
    enum {
        COUNT = 1500
    };
    static float logits[COUNT];
    const Token ids[] = {7, 700, 1400};
    for (int i = 0; i < 3; i++)
        logits[ids[i]] = 20 + (float)i * logf(2);
    Sampler sampler = sampler_create(&kernels, COUNT, COUNT);
    History history = {0};
    history_add(&history, COUNT, 700, true);

    SamplingMetadata metadata = {.sampling = plain, .history = &history, .keep_logits = true};
    metadata.sampling.top_p = 0.5F;
    assert_int_equal(choose(&sampler, logits, &metadata), 1400);
    metadata.banned = &ids[2];
    metadata.banned_count = 1;
    assert_int_equal(choose(&sampler, logits, &metadata), 700);
    metadata.sampling.presence_penalty = 2;
    assert_int_equal(choose(&sampler, logits, &metadata), 7);
    metadata.allowed = &ids[1];
    metadata.allowed_count = 2;
    assert_int_equal(choose(&sampler, logits, &metadata), 700);
    assert_float_equal(sampler_score(&sampler, logits, 700, 0, NULL).logprob, log(2.0 / 7), 1e-5);
    history_free(&history);
    sampler_free(&sampler);
}

TEST(scores_are_the_models_own) {
    Sampler sampler = sampler_create(&kernels, VOCABULARY, TOKENS);
    float logits[VOCABULARY];
    logits_of(odds, logits);
    const SampledToken sampled = score(&sampler, logits, 2, 20);
    assert_float_equal(sampled.logprob, log(1.0 / 20), 1e-6);
    assert_int_equal(sampled.top_count, TOKENS);
    for (int i = 0; i < TOKENS; i++) {
        assert_int_equal(sampled.top[i].id, ((Token[]){1, 3, 0, 2})[i]);
        assert_float_equal(sampled.top[i].value, log((4.0 - i) / 20), 1e-6);
    }
    free(sampled.top);
    sampler_free(&sampler);
}

TEST(logits_that_are_not_finite_give_no_token) {
    Sampler sampler = sampler_create(&kernels, VOCABULARY, TOKENS);
    const SamplingMetadata metadata = {.sampling = plain, .history = &no_history};
    float bad[][VOCABULARY] = {{0, NAN}, {0, 0, INFINITY}};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_int_equal(choose(&sampler, bad[i], &metadata), -1);
        assert_int_equal(score(&sampler, bad[i], 0, 1).token, -1);
    }
    sampler_free(&sampler);
}

int main(void) {
    tier_kernels(tier_choose(NULL).tier, &kernels);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature_reshapes_and_zero_is_greedy),
        cmocka_unit_test(each_cut_works_on_what_the_last_left),
        cmocka_unit_test(a_wide_nucleus_is_found),
        cmocka_unit_test(light_tokens_get_their_share),
        cmocka_unit_test(the_best_of_many_blocks_are_those_of_a_plain_search),
        cmocka_unit_test(a_phrase_is_banned_only_at_its_end_and_allowed_tokens_come_before_bans),
        cmocka_unit_test(only_the_repetition_penalty_counts_the_prompt),
        cmocka_unit_test(bias_adds_and_a_ban_wins),
        cmocka_unit_test(every_part_gets_its_rules_and_the_logits_are_kept),
        cmocka_unit_test(scores_are_the_models_own),
        cmocka_unit_test(logits_that_are_not_finite_give_no_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
