// The passes of speculation: drafts that are rolled back, and the MTP head.
#include "engine/base/log.h"
#include "tests/model/subject.h"
#include "tests/options.h"

static const char *const machines[] = {"1", "1/1", "2,1/1,2"};
static const char full_head[] = "{\"draft_head\": \"full\"}";

// The longer chunks cross a pipeline's micro-batches.
static void assert_drafts_change_nothing(const char *fixture, const char *machine,
                                         Strategy strategy) {
    static const Feed feeds[] = {
        {.copies = 1, .chunks = {1}, .drafts = 1, .count = 20},
        {.copies = 3, .chunks = {1, -2, -90}, .drafts = 8},
    };
    Subject subject;
    const EngineOptions options = {.dtype = DTYPE_FLOAT32,
                                   .placement = strategy,
                                   .speculative_config = json_literal("{\"method\": \"ngram\"}")};
    subject_open(&subject, fixture, options, machine);
    for (size_t i = 0; i < COUNT_OF(feeds); i++)
        assert_logprobs(&subject, feeds[i], subject.logprobs);
    subject_close(&subject);
}

TEST(wrong_drafts_leave_no_trace_and_right_ones_count_under_every_strategy) {
    for (int i = 0; i < FIXTURE_COUNT; i++)
        assert_drafts_change_nothing(fixtures[i], machines[0], STRATEGY_SLICE);
    for (size_t m = 1; m < COUNT_OF(machines); m++)
        for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++)
            assert_drafts_change_nothing(fixtures[s % 2], machines[m], s);
}

// Against tests/oracle/mtp.py. Returns the worst error in a logit.
static double assert_expected_drafts(const char *fixture, const char *machine, Strategy strategy) {
    Subject subject;
    const EngineOptions options = {.dtype = DTYPE_FLOAT32,
                                   .placement = strategy,
                                   .speculative_config = json_literal(full_head)};
    subject_open(&subject, fixture, options, machine);
    int cases = 0;
    int32_t *lengths = subject_expected(&subject, "draft_lengths", &cases);
    Token *tokens = subject_expected(&subject, "draft_tokens", &cases);
    float *logits = subject_expected(&subject, "draft_logits", &cases);
    assert_true(cases > 0);
    double worst = 0;
    for (int i = 0; i < cases; i++) {
        Guess guesses[1][FEED_DEPTH];
        const Feed feed = {subject.tokens,
                           lengths[i],
                           lengths[i],
                           .copies = 1,
                           .chunks = {-80},
                           .drafts = i % 3,
                           .next = subject.tokens[lengths[i]],
                           .guesses = guesses};
        free(feed_run(&subject.runtime, &feed));
        for (int turn = 0; turn < FEED_DEPTH; turn++) {
            const double difference = fabsf(guesses[0][turn].logit - logits[i * FEED_DEPTH + turn]);
            assert_int_equal(guesses[0][turn].token, tokens[i * FEED_DEPTH + turn]);
            assert_true(difference <= 1e-3);
            worst = fmax(worst, difference);
        }
    }
    free(lengths);
    free(tokens);
    free(logits);
    subject_close(&subject);
    return worst;
}

TEST(qwen3_nexts_head_matches_pytorch_under_every_strategy_and_quantized) {
    double worst = assert_expected_drafts("tiny-qwen3-next", "1/1/1/1", STRATEGY_SLICE);
    for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++)
        worst = fmax(worst, assert_expected_drafts("tiny-qwen3-next", "2,1/1,2", s));
    for (const char *const *name = quantized_fixtures; *name; name++)
        if (strstr(*name, "qwen3-next"))
            worst = fmax(worst, assert_expected_drafts(*name, "1", STRATEGY_SLICE));
    print_message("the worst logit is off by %.1e\n", worst);
}

static Token token_of(const Json *number) {
    int64_t id = -1;
    assert_true(json_to_int64(number, &id));
    return (Token)id;
}

// Returns the worst error in a logit. A draft is compared only if its tokens so far were the same.
static double compare_drafts(const char *model, const char *config, Feed feed, int *same,
                             int *all) {
    Runtime runtime = {0};
    const EngineOptions options = {.model = model,
                                   .dtype = DTYPE_FLOAT32,
                                   .threads = 1,
                                   .speculative_config = json_literal(config)};
    assert_ok(runtime_prepare(&runtime, &options, &error));
    assert_ok(runtime_load(&runtime, &options, &error));
    Json *cases;
    assert_ok(json_parse_file("tests/fixtures/miniature/expected.json", &cases, &error));
    double worst = 0;
    *same = *all = 0;
    JSON_FOR_EACH (item, cases) {
        TokenList prompt = {0};
        JSON_FOR_EACH (id, json_get(item, "prompt_ids"))
            token_list_push(&prompt, token_of(id));
        Guess guesses[1][FEED_DEPTH];
        feed.tokens = prompt.ids;
        feed.count = feed.first_scored = (int)prompt.count;
        feed.next = token_of(json_first(json_get(item, "reply_ids")));
        feed.guesses = guesses;
        free(feed_run(&runtime, &feed));

        const Json *draft = json_first(json_get(item, "first_drafts"));
        for (const Guess *guess = guesses[0];
             draft && guess->token == token_of(json_get(draft, "id"));
             draft = json_next(draft), guess++, ++*same) {
            double logit = NAN;
            json_to_double(json_get(draft, "logit"), &logit);
            assert_true(isfinite(guess->logit - logit));
            worst = fmax(worst, fabs(guess->logit - logit));
        }
        *all += FEED_DEPTH;
        token_list_free(&prompt);
    }
    json_free(&cases);
    runtime_close(&runtime);
    print_message("%s: %d of %d drafts are the trainer's, with logits within %.1e\n", model, *same,
                  *all, worst);
    return worst;
}

TEST(the_head_gives_the_logits_of_the_code_that_trained_it) {
    static const Feed feeds[] = {{.copies = 1, .chunks = {1000}, .most_blocks = 2},
                                 {.copies = 1, .chunks = {-40}, .drafts = 3}};
    for (size_t i = 0; i < COUNT_OF(feeds); i++) {
        int same, all;
        assert_true(compare_drafts("tests/fixtures/miniature", full_head, feeds[i], &same, &all) <
                    1e-3);
        assert_true(all >= 60 && same == all);
    }
}

// These weights are rounded to 8 and to 4 bits. A tensor in the wrong place leaves few drafts
// right.
TEST(gguf_and_the_small_head_draft_much_the_same) {
    int same, all;
    compare_drafts("tests/fixtures/miniature-Q8_0.gguf", "{\"method\": \"mtp\"}", in_chunks(1000),
                   &same, &all);
    assert_true(same >= 0.9 * all);
}

static void guess_with_random_weights(const char *config, const char *machine, Strategy strategy,
                                      Guess guesses[3][FEED_DEPTH], Token text[20]) {
    Subject subject;
    const EngineOptions options = {.dtype = DTYPE_FLOAT32,
                                   .load_format = LOAD_DUMMY,
                                   .hf_overrides = json_literal("{\"vocab_size\": 2501}"),
                                   .placement = strategy,
                                   .speculative_config = json_literal(config)};
    subject_open(&subject, fixtures[0], options, machine);
    for (int i = 0; i < 20; i++)
        text[i] = 2500 - i * 131;
    const Feed feed = {
        text, 20, 20, .copies = 3, .chunks = {1, 2, -9}, .drafts = 2, .guesses = guesses};
    free(feed_run(&subject.runtime, &feed));
    subject_close(&subject);
}

// The miniature has too few heads to slice. The copies draft to different depths.
TEST(every_strategy_drafts_what_one_node_does) {
    static const char *const configs[] = {full_head, "{\"draft_vocabulary\": 32}"};
    for (size_t c = 0; c < COUNT_OF(configs); c++) {
        Guess expected[3][FEED_DEPTH], actual[3][FEED_DEPTH];
        Token text[20];
        guess_with_random_weights(configs[c], "1", STRATEGY_SLICE, expected, text);
        for (size_t i = STRATEGIES; i < COUNT_OF(machines) * STRATEGIES; i++) {
            guess_with_random_weights(configs[c], machines[i / STRATEGIES], nth_strategy(i), actual,
                                      text);
            for (int copy = 0; copy < 3; copy++) {
                for (int turn = 0; turn < FEED_DEPTH - copy; turn++) {
                    assert_int_equal(actual[copy][turn].token, expected[0][turn].token);
                    assert_true(fabsf(actual[copy][turn].logit - expected[0][turn].logit) < 1e-3);
                }
            }
        }
    }
}

TEST(the_small_head_drafts_rare_tokens_only_from_beside_those_of_the_text) {
    Guess guesses[3][FEED_DEPTH];
    Token text[20];
    guess_with_random_weights("{\"draft_vocabulary\": 32}", "2", STRATEGY_SLICE, guesses, text);
    int rare = 0;
    for (const Guess *guess = guesses[0]; guess < guesses[0] + FEED_DEPTH; guess++) {
        bool is_marked = false;
        for (int i = 0; i < 20; i++)
            is_marked |= text[i] / PANEL_ROWS == guess->token / PANEL_ROWS;
        assert_true(is_marked || guess->token < 32);
        rare += guess->token >= 32;
    }
    assert_true(rare > 0);
}

int main(void) {
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wrong_drafts_leave_no_trace_and_right_ones_count_under_every_strategy),
        cmocka_unit_test(qwen3_nexts_head_matches_pytorch_under_every_strategy_and_quantized),
        cmocka_unit_test(the_head_gives_the_logits_of_the_code_that_trained_it),
        cmocka_unit_test(gguf_and_the_small_head_draft_much_the_same),
        cmocka_unit_test(every_strategy_drafts_what_one_node_does),
        cmocka_unit_test(the_small_head_drafts_rare_tokens_only_from_beside_those_of_the_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
