// Split-K and stealing need wider matrices than any fixture has. So a model with random weights
// runs on one thread, which does neither, and then on many.
#include "engine/base/log.h"
#include "engine/base/random.h"
#include "engine/model/multiply.h"
#include "tests/model/feed.h"
#include "tests/numa/machine.h"
#include "tests/options.h"
#include "tests/unit.h"

enum {
    TOKENS = 200,
    VOCABULARY = 512,
    BATCH_ROWS = 40,
};

static const char geometry[] =
    "{\"num_hidden_layers\": 4, \"vocab_size\": 512, \"num_experts\": 16, "
    "\"num_experts_per_tok\": 2, \"moe_intermediate_size\": 128, \"num_attention_heads\": 8, "
    "\"linear_num_key_heads\": 2, \"linear_num_value_heads\": 4}";

// The routes are drawn by token, so that no rounding can move one.
static void open_on(Runtime *runtime, EngineOptions options, const char *machine) {
    options.model = "bench/35b-geometry";
    options.load_format = LOAD_DUMMY;
    options.hf_overrides = options.hf_overrides ? options.hf_overrides : json_literal(geometry);
    options.expert_imbalance = 3;
    options.max_num_seqs = MAX_COPIES;
    options.max_model_len = options.max_num_batched_tokens = TOKENS;
    options.no_huge_pages = true;
    *runtime = (Runtime){0};
    assert_ok(runtime_prepare(runtime, &options, &error));
    machine_of(machine, &runtime->settings.topology);
    assert_ok(runtime_load(runtime, &options, &error));
}

// A batch that is split by columns, and then one that is long enough to steal from.
static float *run(Runtime *runtime) {
    Token tokens[TOKENS];
    Random random = {1};
    for (int i = 0; i < TOKENS; i++)
        tokens[i] = random_below(&random, VOCABULARY);
    float *logits = mem_alloc(2, sizeof(float[TOKENS][VOCABULARY]));
    for (int i = 0; i < 2; i++) {
        const int count = i == 0 ? 2 * BATCH_ROWS : TOKENS;
        float *some = feed_run(
            runtime, &(Feed){tokens, count, .copies = 1, .chunks = {i == 0 ? BATCH_ROWS : TOKENS}});
        memcpy(logits + i * TOKENS * VOCABULARY, some, count * sizeof(float[VOCABULARY]));
        free(some);
    }
    return logits;
}

static int parts_of_mixer_input(const Runtime *runtime) {
    const Replica *replica = runtime->placement->replicas;
    const Step step =
        step_begin(replica->pool->workers, replica, &(Batch){.row_count = BATCH_ROWS});
    const Product product = {&replica->model->parts->layers->delta.qkv, .rows = BATCH_ROWS};
    return split_k_parts(&step, &product, 1);
}

// The root mean square of the difference, over that of the logits.
static double distance(const float *logits, const float *exact) {
    double size = 0, difference = 0;
    for (int i = 0; i < 2 * TOKENS * VOCABULARY; i++) {
        size += (double)exact[i] * exact[i];
        difference += pow(logits[i] - exact[i], 2);
    }
    return sqrt(difference / size);
}

static float *run_on(EngineOptions options, const char *machine) {
    Runtime runtime;
    open_on(&runtime, options, machine);
    const bool is_alone = runtime.placement->replicas->pool->thread_count == 1;
    assert_true(is_alone == (parts_of_mixer_input(&runtime) == 1));
    float *logits = run(&runtime);
    if (!is_alone) { // whoever steals what, the bits are the same
        float *again = run(&runtime);
        assert_memory_equal(logits, again, 2 * sizeof(float[TOKENS][VOCABULARY]));
        free(again);
    }
    runtime_close(&runtime);
    return logits;
}

// In FP32 only the order of sums differs. With rounded inputs, many threads lose as much as one.
static void compare(EngineOptions rounded) {
    EngineOptions exact = rounded;
    exact.dtype = DTYPE_FLOAT32;
    float *expected = run_on(exact, "1"), *alone = run_on(rounded, "1");
    static const char *const machines[] = {"23", "9,8/8,9"};
    for (size_t m = 0; m < COUNT_OF(machines); m++) {
        float *in_fp32 = run_on(exact, machines[m]), *logits = run_on(rounded, machines[m]);
        print_message("%s: off by %.1e in FP32, and else by %.1e, where one thread is by %.1e\n",
                      machines[m], distance(in_fp32, expected), distance(logits, expected),
                      distance(alone, expected));
        assert_true(distance(in_fp32, expected) < 1e-5);
        assert_true(distance(logits, expected) < 1.25 * distance(alone, expected) + 1e-5);
        free(in_fp32);
        free(logits);
    }
    free(expected);
    free(alone);
}

TEST(many_threads_compute_what_one_does_in_bf16) {
    compare((EngineOptions){0});
}

TEST(many_threads_compute_what_one_does_in_integers) {
    compare((EngineOptions){.quantization = QUANTIZE_INT4, .dense_quantization = QUANTIZE_INT8});
    compare((EngineOptions){.quantization = QUANTIZE_INT8, .dense_quantization = QUANTIZE_INT4});
}

// Or else, near a tie, each would add its share of another expert. The slices differ by a thread,
// and then by a few columns of the shared expert, just where split-K would take more parts.
TEST(unequal_slices_route_by_the_same_bits) {
    static const struct {
        const char *machine;
        int shared_width;
    } cases[] = {{"13/12", 512}, {"13/13", 560}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *shape = mem_format("{\"num_hidden_layers\": 1, \"full_attention_interval\": 1, "
                                 "\"vocab_size\": 16, \"num_attention_heads\": 2, "
                                 "\"moe_intermediate_size\": 32, "
                                 "\"shared_expert_intermediate_size\": %d}",
                                 cases[i].shared_width);
        Runtime runtime;
        open_on(&runtime,
                (EngineOptions){.hf_overrides = json_literal(shape), .placement = STRATEGY_SLICE},
                cases[i].machine);
        const Token tokens[BATCH_ROWS] = {0};
        free(feed_run(&runtime, &(Feed){tokens, BATCH_ROWS, .copies = 1, .chunks = {BATCH_ROWS}}));
        const Replica *replica = runtime.placement->replicas;
        assert_int_equal(model_part_count(replica->model), 2);
        assert_memory_equal(replica->workspaces[0].router_logits,
                            replica->workspaces[1].router_logits,
                            BATCH_ROWS * router_stride(&runtime.config.ffn) * sizeof(float));
        runtime_close(&runtime);
        free(shape);
    }
}

// For ThreadSanitizer to watch.
TEST(one_short_run_has_no_race) {
    free(run_on((EngineOptions){.quantization = QUANTIZE_INT8, .dense_quantization = QUANTIZE_INT8},
                "9,8/8,9"));
}

// An argument is a pattern that picks tests.
int main(int argc, char **argv) {
    log_set_level(LOG_WARNING);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    else
        cmocka_set_skip_filter("*race");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_threads_compute_what_one_does_in_bf16),
        cmocka_unit_test(many_threads_compute_what_one_does_in_integers),
        cmocka_unit_test(unequal_slices_route_by_the_same_bits),
        cmocka_unit_test(one_short_run_has_no_race),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
