// What a step of the 35B geometry asks of each thread of 2 x 6980P with SNC3, with AMX's kernels
// and the stated costs. Four layers have every kind of block. Nothing here is timed.
#include "bench/machine/rehearsal_internal.h"
#include "engine/base/log.h"
#include "tests/options.h"
#include "tests/unit.h"

enum {
    CONTEXT = 2112,
    PROMPT = 2048,
    PANEL_BYTES = PANEL_ROWS * 2048 * 2, // the largest unit of any product
};

static Rehearsal *open_rehearsal(EngineOptions options, bool is_quantized) {
    options.model = "bench/35b-geometry";
    options.load_format = LOAD_DUMMY;
    options.isa = tier_named("amx");
    options.hf_overrides =
        options.hf_overrides ? options.hf_overrides : json_literal("{\"num_hidden_layers\": 4}");
    options.topology = options.topology ? options.topology : "topologies/2x6980p-snc3.xml";
    options.placement = options.placement ? options.placement : STRATEGY_SLICE;
    options.quantization = is_quantized ? QUANTIZE_INT4 : QUANTIZE_NONE;
    options.dense_quantization = is_quantized ? QUANTIZE_INT8 : QUANTIZE_NONE;
    Rehearsal *rehearsal;
    assert_ok(rehearsal_open(&options, &rehearsal, &error));
    warm_timings_destroy(&rehearsal->timings);      // on a CPU that has AMX
    if (!rehearsal->runtime.kernels.attend_split) { // a build with no vector tiers
        rehearsal_close(&rehearsal);
        skip();
    }
    return rehearsal;
}

// Of one step: a prompt if `streams` is 0.
static Projection project(Rehearsal *rehearsal, int streams, int tokens) {
    Projection projection;
    assert_ok(streams > 0 ? rehearsal_decode(rehearsal, streams, tokens, &projection, &error)
                          : rehearsal_prefill(rehearsal, tokens, &projection, &error));
    return projection;
}

// The layers' phases, without the head's.
static PhaseProjection in_layers(const Projection *projection) {
    PhaseProjection sum = {0};
    for (Phase phase = PHASE_EMBEDDING + 1; phase < PHASE_HEAD; phase++) {
        sum.seconds += projection->phases[phase].seconds;
        counters_add(&sum.mean, &projection->phases[phase].mean, 1);
        counters_add(&sum.most, &projection->phases[phase].most, 1);
    }
    return sum;
}

// In the whole model, which has ten times the layers.
static bool is_large(const Projection *projection, Phase phase) {
    const double layers = in_layers(projection).seconds;
    const double times = phase > PHASE_EMBEDDING && phase < PHASE_HEAD ? 10 : 1;
    return times * projection->phases[phase].seconds > 0.03 * (projection->seconds + 9 * layers);
}

// From the config: 2,048 wide, heads of 16 x 2 x 256 and 2 x 256, or of 16, 16 and 32 x 128 and 32.
TEST(the_counts_are_those_of_the_geometry) {
    Rehearsal *rehearsal = open_rehearsal((EngineOptions){0}, false);
    const Projection one = project(rehearsal, 1, 63);
    const double mixer_inputs = 2048.0 * (3 * (8192 + 4096 + 2 * 32) + 8192 + 2 * 512);
    const double experts = 4 * 8 * 2048.0 * 512;
    const struct {
        Phase phase;
        double bytes;
    } expected[] = {
        {PHASE_MIXER_INPUT, 2 * mixer_inputs},
        {PHASE_MIXER_OUTPUT, 2 * 4 * 2048.0 * 4096},
        {PHASE_ROUTER, 2 * 4 * 2048.0 * (2 * 272 + 2 * 512)}, // each socket has a router
        {PHASE_GATE_UP, 2 * 2 * experts},
        {PHASE_DOWN, 2 * experts * 9 / 8},
        {PHASE_CONVOLUTION, 2 * 4 * 3 * 3 * 8192},      // windows, both ways
        {PHASE_DELTA_RULE, 2 * 4 * 3 * 32 * 128 * 128}, // states, likewise
        {PHASE_ATTENTION, 2 * 2 * 2 * PAGE_TOKENS * 256},
        {PHASE_HEAD, 2 * 2048.0 * 248320},
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_true(fabs(256 * one.phases[expected[i].phase].mean.bytes - expected[i].bytes) < 1);
    assert_int_equal(one.barriers, 4 * 8 + 4);
    assert_int_equal(one.cross_socket_barriers, 4 * 2 + 4);

    // A batch's rows are packed once a socket, and its convolution is done once.
    const Projection prompt = project(rehearsal, 0, 256);
    const PhaseProjection *phases = prompt.phases;
    assert_true(fabs(256 * phases[PHASE_MIXER_INPUT].mean.multiply_adds - 256 * mixer_inputs) < 1);
    assert_true(phases[PHASE_MIXER_INPUT].mean.packs + phases[PHASE_MIXER_OUTPUT].mean.packs +
                    phases[PHASE_ROUTER].mean.packs + phases[PHASE_GATE_UP].mean.packs ==
                0);
    assert_true(fabs(256 * phases[PHASE_MIXER_GATE].mean.packs - 4 * 2 * 256) < 1e-6);
    assert_true(
        fabs(256 * phases[PHASE_CONVOLUTION].mean.multiply_adds - 3 * 256 * (4 * 8192 + 4096)) < 1);
    rehearsal_close(&rehearsal);
}

static bool is_even(double most, double mean, double unit) {
    return most <= 1.25 * mean || most <= mean + unit;
}

// Decode's cost is its bytes. Prefill's is its priced time, since its kernels differ. The units are
// those of four layers.
static void assert_balanced(const Projection *projection, bool is_prefill) {
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        const Counters *most = &projection->phases[phase].most;
        const Counters *mean = &projection->phases[phase].mean;
        bool holds;
        if (is_prefill && phase == PHASE_DELTA_RULE) // a strip of state, for all of the prompt
            holds = is_even(most->multiply_adds, mean->multiply_adds,
                            3.0 * 3 * 128 * 32 * projection->tokens);
        else if (is_prefill)
            holds = is_even(most->seconds, mean->seconds, 0);
        else if (phase == PHASE_MIXER_GATE) // 256 columns of a row
            holds = is_even(most->packs, mean->packs, 4 / 8.0);
        else // a panel, a page of KV or a strip both ways, or for a batch half of that
            holds = mean->bytes > 0 && is_even(most->bytes, mean->bytes,
                                               4.0 * PANEL_BYTES / MIN(projection->tokens, 2));
        if (is_large(projection, phase) && !holds)
            fail_msg("with %d threads and %d tokens, \"%s\" is uneven", projection->threads,
                     projection->tokens, phase_name(phase));
    }
}

// When each thread packed its own input, the critical path had so many lines from other cores, and
// the mean thread so many, in BF16.
static void assert_few_lines(const Projection *projection, double path, double mean, double fall) {
    const PhaseProjection layers = in_layers(projection);
    print_message("%d threads, %d tokens: lines fell %.2f times on the path, and %.2f in all\n",
                  projection->threads, projection->tokens, path / counters_lines(&layers.most),
                  mean / counters_lines(&layers.mean));
    assert_true(counters_lines(&layers.most) <= path / 3);
    assert_true(counters_lines(&layers.mean) <= mean / fall);
}

TEST(work_is_even_and_few_lines_pass_between_cores) {
    for (int i = 0; i < 4; i++) {
        Rehearsal *rehearsal = open_rehearsal((EngineOptions){.threads = i % 2 ? 254 : 256}, i / 2);
        const Projection one = project(rehearsal, 1, CONTEXT);
        const Projection batch = project(rehearsal, 32, CONTEXT);
        const Projection prompt = project(rehearsal, 0, PROMPT);
        assert_balanced(&one, false);
        assert_balanced(&batch, false);
        assert_balanced(&prompt, true);
        assert_few_lines(&batch, 61854, 32716, 2.5);
        assert_few_lines(&prompt, 2059940, 848570, 1.8);
        rehearsal_close(&rehearsal);
    }
}

TEST(a_core_at_half_speed_costs_prefill_under_a_tenth) {
    Rehearsal *rehearsal = open_rehearsal((EngineOptions){0}, true);
    const double usual = in_layers((Projection[]){project(rehearsal, 0, PROMPT)}).seconds;
    for (int thread = 7; thread <= 8; thread++) { // one of any two has a strip of state
        rehearsal->settings.slow_thread = thread;
        rehearsal->settings.slowdown = 2;
        const double slowed = in_layers((Projection[]){project(rehearsal, 0, PROMPT)}).seconds;
        print_message("thread %d costs %.1f%%\n", thread, 100 * (1 - usual / slowed));
        assert_true(slowed > usual && usual / slowed > 0.9);
    }
    rehearsal_close(&rehearsal);
}

TEST(more_threads_are_never_slower) {
    static const int threads[] = {8, 16, 48, 128, 254}, streams[] = {1, 8, 0};
    double fewer[COUNT_OF(streams)] = {INFINITY, INFINITY, INFINITY};
    for (size_t t = 0; t < COUNT_OF(threads); t++) {
        Rehearsal *rehearsal = open_rehearsal((EngineOptions){.threads = threads[t]}, true);
        for (size_t s = 0; s < COUNT_OF(streams); s++) {
            const double seconds = project(rehearsal, streams[s], 256).seconds;
            assert_true(seconds < fewer[s]);
            fewer[s] = seconds;
        }
        rehearsal_close(&rehearsal);
    }
}

TEST(attention_for_one_long_sequence_uses_every_core) {
    Rehearsal *rehearsal = open_rehearsal((EngineOptions){0}, false);
    const PhaseProjection attention = project(rehearsal, 1, 32767).phases[PHASE_ATTENTION];
    assert_true(256 * attention.mean.bytes == 32768 * 2048); // both heads' keys and values, once
    assert_true(attention.working > 255.9 && attention.most.bytes <= 1.25 * attention.mean.bytes);
    rehearsal_close(&rehearsal);
}

// The head is cut down with the layers, so that it has its usual share.
TEST(the_plan_predicts_what_a_rehearsal_gives) {
    static const char *const machines[] = {"topologies/2x6980p-snc3.xml",
                                           "topologies/2x6767p-snc2.xml"};
    for (int i = 0; i < 4 * STRATEGIES; i++) {
        const Strategy strategy = nth_strategy(i);
        const EngineOptions options = {
            .hf_overrides = json_literal("{\"num_hidden_layers\": 4, \"vocab_size\": 24832}"),
            .topology = machines[i / STRATEGIES % 2],
            .placement = strategy,
            .expert_imbalance = 1,
        };
        Rehearsal *rehearsal = open_rehearsal(options, i / STRATEGIES / 2);
        const TokenCost cost = rehearsal->runtime.placement->cost;
        const Projection step = project(rehearsal, 1, 10);
        print_message("%s: %.2f of the rehearsal's time\n", strategy_name(strategy),
                      cost.seconds / step.seconds);
        assert_true(fabs(cost.seconds / step.seconds - 1) < 0.15);
        // The simulator ends a job with a barrier, and a token passes both stages of a pipeline.
        if (strategy != STRATEGY_LAYER)
            assert_int_equal(cost.barriers + 1, step.barriers);
        assert_int_equal(cost.cross_barriers + (strategy != STRATEGY_REPLICA),
                         step.cross_socket_barriers);
        rehearsal_close(&rehearsal);
    }
}

TEST(what_cannot_be_projected_is_refused) {
    Rehearsal *rehearsal = open_rehearsal((EngineOptions){.max_model_len = 4096}, false);
    Projection projection;
    assert_fails(rehearsal_prefill(rehearsal, 4097, &projection, &error), STATUS_INVALID,
                 "longer than the context of 4096");
    assert_fails(rehearsal_decode(rehearsal, 2049, 10, &projection, &error), STATUS_NO_MEMORY,
                 "--max-num-batched-tokens");
    rehearsal_close(&rehearsal);

    rehearsal = open_rehearsal(
        (EngineOptions){.topology = "pack:1 numa:1(memory=12GB) core:4 pu:1"}, false);
    assert_fails(rehearsal_decode(rehearsal, 512, 200000, &projection, &error), STATUS_NO_MEMORY,
                 "no room for 512 requests");
    rehearsal_close(&rehearsal);
}

int main(void) {
    log_set_level(LOG_WARNING);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_counts_are_those_of_the_geometry),
        cmocka_unit_test(work_is_even_and_few_lines_pass_between_cores),
        cmocka_unit_test(a_core_at_half_speed_costs_prefill_under_a_tenth),
        cmocka_unit_test(more_threads_are_never_slower),
        cmocka_unit_test(attention_for_one_long_sequence_uses_every_core),
        cmocka_unit_test(the_plan_predicts_what_a_rehearsal_gives),
        cmocka_unit_test(what_cannot_be_projected_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
