// Every strategy computes what one node does. The threads are real, and outnumber the CPUs.
#include "engine/base/log.h"
#include "tests/model/subject.h"
#include "tests/options.h"

// One, two, three, four and six nodes, equal and unequal. Two sockets slice the Qwen3.5 fixtures,
// three the Llama, and two or four the rest; "3/1" is too unequal to slice.
static const char *const machines[] = {
    "3",       "1/1",     "2,1",     "3/1",         "1/1/1",       "3,1,2",
    "1,1/1,1", "2,1/1,2", "1/1/1/1", "1,1,1/1,1,1", "2,1,1/1,1,2",
};

// Those that the other families take.
static const char *const few_machines[] = {"3,1,2", "2,1/1,2", "1/1/1/1"};

// Teams of 32 threads and more, which cut delta heads into strips.
static const char *const large_machines[] = {"33", "32/34", "11,11,10/11,11,10"};

// Steps of one or two rows, of a few, and of many, with the copies sharing some.
static const Feed few_rows = {.copies = 2, .chunks = {-2, -9}, .count = 70};
static const Feed many_rows = {.copies = 2, .chunks = {200, -80}, .most_blocks = 3};

static float *one_node_logprobs[FIXTURE_COUNT];

static int run_on_one_node(void **state) {
    (void)state;
    for (int i = 0; i < FIXTURE_COUNT; i++) {
        Subject subject;
        subject_open(&subject, fixtures[i], (EngineOptions){.dtype = DTYPE_FLOAT32}, "1");
        assert_logprobs(&subject, many_rows, subject.logprobs);
        one_node_logprobs[i] = subject_run(&subject, in_chunks(subject.count));
        subject_close(&subject);
    }
    return 0;
}

static int forget_one_node(void **state) {
    (void)state;
    for (int i = 0; i < FIXTURE_COUNT; i++)
        free(one_node_logprobs[i]);
    return 0;
}

// Returns the worst difference from one node.
static double assert_same(int fixture, const char *machine, EngineOptions options, int few_tokens) {
    Subject subject;
    options.dtype = DTYPE_FLOAT32;
    subject_open(&subject, fixtures[fixture], options, machine);
    double worst = 0;
    for (int replica = 0; replica < subject.runtime.placement->plan.replica_count; replica++) {
        Feed feeds[] = {few_rows, many_rows};
        feeds[0].count = few_tokens;
        for (size_t i = 0; i < COUNT_OF(feeds); i++) {
            feeds[i].replica = replica;
            worst = fmax(worst, assert_logprobs(&subject, feeds[i], one_node_logprobs[fixture]));
        }
    }
    subject_close(&subject);
    return worst;
}

static void sweep(const char *const *list, size_t count, Range swept, int few_tokens) {
    double worst = 0;
    for (size_t m = 0; m < count; m++)
        for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++)
            for (int fixture = swept.begin; fixture < swept.end; fixture++)
                worst = fmax(worst, assert_same(fixture, list[m], (EngineOptions){.placement = s},
                                                few_tokens));
    print_message("the worst logprob is %.1e from one node's\n", worst);
}

TEST(every_strategy_matches_on_one_to_six_nodes) {
    sweep(machines, COUNT_OF(machines), (Range){0, SWEPT_COUNT}, few_rows.count);
    sweep(few_machines, COUNT_OF(few_machines), (Range){SWEPT_COUNT, FIXTURE_COUNT}, 24);
}

// Unlike the sweeps, this compares with transformers, and turns norm_topk_prob the other way.
TEST(every_strategy_weighs_experts_either_way) {
    static const struct {
        const char *fixture, *overrides;
    } cases[] = {{"tiny-qwen3-moe", "{\"norm_topk_prob\": true}"},
                 {"tiny-qwen3-next", "{\"norm_topk_prob\": false}"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++) {
            Subject subject;
            const EngineOptions options = {.dtype = DTYPE_FLOAT32,
                                           .placement = s,
                                           .hf_overrides = json_literal(cases[i].overrides)};
            subject_open(&subject, cases[i].fixture, options, "2,1/1,2");
            float *expected = subject_expected(&subject, "toggled_logprobs", &subject.count);
            assert_logprobs(&subject, (Feed){.copies = 2, .chunks = {-2, 40}, .count = 40},
                            expected);
            free(expected);
            subject_close(&subject);
        }
    }
}

TEST(every_strategy_matches_with_large_teams) {
    sweep(large_machines, COUNT_OF(large_machines), (Range){0, 1}, 12);
}

TEST(replicas_may_share_a_socket_or_a_node) {
    for (int replicas = 2; replicas <= 5; replicas++)
        assert_same(0, "2,1/3", (EngineOptions){.data_parallel_size = replicas}, 12);
    assert_same(0, "1/1/1/1", (EngineOptions){.data_parallel_size = 2, .placement = STRATEGY_LAYER},
                12);
}

TEST(onednn_follows_the_shards) {
    for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++)
        assert_same(1, "2,1/1,2", (EngineOptions){.placement = s, .prefill_gemm = GEMM_ONEDNN}, 4);
}

// The reference tier rounds as AVX-512 and AMX do.
TEST(the_default_dtype_keeps_its_kl_bound) {
    const char *const list[] = {"2,1/1,2", "3,1,2", "11,11,10/11,11,10"};
    const Tier *const caps[] = {NULL, tier_named("reference")};
    double worst = 0;
    for (size_t i = 0; i < COUNT_OF(list) * COUNT_OF(caps); i++) {
        for (Strategy s = STRATEGY_SLICE; s < STRATEGY_END; s++) {
            Subject subject;
            const EngineOptions options = {.placement = s, .isa = caps[i % 2]};
            subject_open(&subject, fixtures[0], options, list[i / 2]);
            worst = fmax(worst, assert_kl_bound(&subject, in_chunks(-150), one_node_logprobs[0]));
            subject_close(&subject);
        }
    }
    print_message("the worst KL is %.1e\n", worst);
}

// So that the sweeps above cannot pass by planning everything as one socket.
TEST(the_fixtures_are_really_cut) {
    Subject subject;
    subject_open(&subject, fixtures[0], (EngineOptions){.placement = STRATEGY_SLICE}, "32/34");
    const Part *part = &subject.runtime.placement->replicas->model->parts[1];
    assert_int_equal(part->config.attention.kv_heads, 1);
    assert_int_equal(part->config.delta.strips_per_head, 3);
    assert_int_equal(part->config.ffn.expert_width, 32);
    subject_close(&subject);

    subject_open(&subject, "tiny-qwen3-next", (EngineOptions){.placement = STRATEGY_SLICE},
                 "1/1/1/1");
    part = &subject.runtime.placement->replicas->model->parts[3];
    assert_int_equal(part->config.delta.key_heads, 1);
    assert_int_equal(part->config.ffn.expert_width, 16);
    subject_close(&subject);

    subject_open(&subject, fixtures[0], (EngineOptions){.placement = STRATEGY_LAYER}, "1/1");
    assert_int_equal(replica_micro_batches(subject.runtime.placement->replicas, subject.count), 2);
    subject_close(&subject);
}

// An argument is a pattern that picks tests.
int main(int argc, char **argv) {
    log_set_level(LOG_WARNING);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_strategy_matches_on_one_to_six_nodes),
        cmocka_unit_test(every_strategy_weighs_experts_either_way),
        cmocka_unit_test(every_strategy_matches_with_large_teams),
        cmocka_unit_test(replicas_may_share_a_socket_or_a_node),
        cmocka_unit_test(onednn_follows_the_shards),
        cmocka_unit_test(the_default_dtype_keeps_its_kl_bound),
        cmocka_unit_test(the_fixtures_are_really_cut),
    };
    return cmocka_run_group_tests(tests, run_on_one_node, forget_one_node);
}
