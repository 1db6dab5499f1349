// Bit-identical logits: of a lone reply with drafts, and in deterministic mode of any sequence.
#include "engine/base/log.h"
#include "engine/base/random.h"
#include "tests/model/subject.h"
#include "tests/numa/machine.h"
#include "tests/options.h"
#include "tests/tiers.h"

enum {
    LONG_TEXT = 600 // three fixed splits
};

static const Tier *tier;
static bool is_slow; // the tier is emulated, or has no vectors

typedef struct {
    const char *fixture, *machine;
    int count;
    Strategy placement;
    KvCacheType kv;
    bool deterministic;
} Case;

static void open_case(Runtime *runtime, Case c) {
    char *folder = mem_format("tests/fixtures/%s", c.fixture);
    const EngineOptions options = {.model = folder,
                                   .isa = tier,
                                   .deterministic = c.deterministic,
                                   .placement = c.placement,
                                   .kv_cache_dtype = c.kv,
                                   .speculative_config = json_literal("{\"method\": \"suffix\"}"),
                                   .max_model_len = c.count,
                                   .max_num_seqs = MAX_COPIES,
                                   .max_num_batched_tokens = MAX_COPIES * c.count,
                                   .no_huge_pages = true};
    *runtime = (Runtime){0};
    assert_ok(runtime_prepare(runtime, &options, &error));
    machine_of(c.machine, &runtime->settings.topology);
    assert_ok(runtime_load(runtime, &options, &error));
    free(folder);
}

// Returns the logits of each copy's last tokens.
static float *run_case(Case c, Feed feed, size_t *bytes) {
    Runtime runtime;
    open_case(&runtime, c);
    Random random = {7};
    Token tokens[LONG_TEXT];
    for (int i = 0; i < c.count; i++)
        tokens[i] = random_below(&random, runtime.config.vocab_size);
    feed.tokens = tokens;
    feed.count = c.count;
    feed.first_scored = MAX(c.count - 80, 0);
    *bytes = sizeof(float) * (feed.count - feed.first_scored) * runtime.config.vocab_size;
    float *logits = feed_run(&runtime, &feed);
    runtime_close(&runtime);
    return logits;
}

// `feed` runs on `other`, a machine of the same sockets.
static void assert_as_token_by_token(Case c, const char *other, Feed feed) {
    size_t bytes;
    float *expected = run_case(c, in_chunks(1), &bytes);
    c.machine = other;
    float *actual = run_case(c, feed, &bytes);
    bool is_same = true;
    for (int copy = 0; copy < feed.copies; copy++)
        is_same &= memcmp((char *)actual + copy * bytes, expected, bytes) == 0;
    free(expected);
    free(actual);
    if (!is_same)
        fail_msg("%s on %s differs", c.fixture, other);
}

static const Feed drafted = {.copies = 1, .chunks = {1}, .drafts = MAX_DRAFTS};
static const Feed crowded = {
    .copies = 4, .chunks = {1000, -40, -3, -200}, .drafts = 9, .most_blocks = 3};

static void assert_both_ways(const char *fixture, int count) {
    assert_as_token_by_token((Case){fixture, "1", count, .deterministic = false}, "1", drafted);
    assert_as_token_by_token((Case){fixture, "1", count, .deterministic = true}, "1", crowded);
}

TEST(every_family_and_format_is_invariant) {
    assert_both_ways("tiny-moe", is_slow ? 20 : 80);
    assert_both_ways("quantized/gguf-k-quants", is_slow ? 6 : 80);
    for (int i = 1; i < FIXTURE_COUNT && !is_slow; i++)
        assert_both_ways(fixtures[i], 80);
    for (int i = 0; i < FORMAT_COUNT && !is_slow; i++)
        assert_both_ways(quantized_fixtures[i], 40);
}

TEST(the_miniature_is_invariant) {
    assert_both_ways("miniature", is_slow ? 8 : 70);
}

// Drafts cross the ends of pages, and each node has some of those.
TEST(a_lone_replys_drafts_change_nothing_under_any_strategy) {
    if (is_slow)
        skip();
    for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++)
        assert_as_token_by_token(
            (Case){"tiny-moe", "2,1/1,2", 140, s, s % 2 ? KV_CACHE_INT8 : KV_CACHE_AUTO, false},
            "2,1/1,2", drafted);
}

TEST(deterministic_logits_do_not_depend_on_the_threads) {
    if (is_slow)
        skip();
    const Case long_text = {"miniature", "1", LONG_TEXT, .deterministic = true};
    assert_as_token_by_token(long_text, "2,5",
                             (Feed){.copies = 2, .chunks = {-300, -9}, .drafts = 2});
    const Case sliced = {"tiny-moe",     "1/1",         80,
                         STRATEGY_SLICE, KV_CACHE_INT8, .deterministic = true};
    assert_as_token_by_token(sliced, "2,1/1,2", crowded);
}

TEST(fixed_splits_give_the_usual_logits_but_for_rounding) {
    if (is_slow)
        skip();
    size_t bytes;
    Case c = {"miniature", "1", LONG_TEXT, .deterministic = false};
    float *usual = run_case(c, in_chunks(12), &bytes);
    c.deterministic = true;
    float *fixed = run_case(c, in_chunks(LONG_TEXT), &bytes);
    double error = 0, size = 0;
    for (size_t i = 0; i < bytes / sizeof(float); i++) {
        error += pow(fixed[i] - usual[i], 2);
        size += pow(usual[i], 2);
    }
    print_message("they differ by %.1e\n", sqrt(error / size));
    assert_true(error > 0 && sqrt(error / size) < 0x1p-7); // a step of BF16
    free(usual);
    free(fixed);
}

static int run_tier(const Tier *tested) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_family_and_format_is_invariant),
        cmocka_unit_test(the_miniature_is_invariant),
        cmocka_unit_test(a_lone_replys_drafts_change_nothing_under_any_strategy),
        cmocka_unit_test(deterministic_logits_do_not_depend_on_the_threads),
        cmocka_unit_test(fixed_splits_give_the_usual_logits_but_for_rounding),
    };
    tier = tested;
    is_slow = is_emulated() || tier == tier_named("reference");
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(int argc, char **argv) {
    log_set_level(LOG_WARNING);
    return for_each_tier(argc, argv, run_tier);
}
