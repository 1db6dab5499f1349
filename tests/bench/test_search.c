// The search for the headline, on made-up engines. A scan of every count of streams is the oracle.
#include <math.h>

#include "bench/suite/headline.h"
#include "bench/suite/search.h"
#include "engine/base/sizes.h"
#include "tests/unit.h"

typedef double Curve(int streams); // the seconds of a token

static double straight(int streams) {
    return 0.01 + 0.001 * streams;
}

// More streams read more of 256 experts, until they read them all.
static double of_experts(int streams) {
    return 0.004 + 0.06 * (1 - pow(1 - 8.0 / 256, streams)) + 0.0002 * streams;
}

static double of_tiles(int streams) {
    return 0.02 * ceil(streams / 16.0);
}

static double with_a_cliff(int streams) {
    return streams <= 77 ? 0.01 : 50;
}

static double with_50_slots(int streams) {
    return streams <= 50 ? straight(streams) : INFINITY;
}

static int scan(Curve *curve, double bound) {
    int most = 0;
    while (most < MAX_CONCURRENCY && curve(most + 1) <= bound)
        most++;
    return most;
}

// Returns the most loads that a search added to the default ones, over many bounds.
static int check_curve(Curve *curve) {
    int most_loads = 0;
    for (int ms = 1; ms < 700; ms++) {
        Probe probes[64] = {{1, curve(1)}, {8, curve(8)}, {32, curve(32)}};
        Search search = {1e-3 * ms, MAX_CONCURRENCY, probes, 3};
        for (int streams; (streams = search_next(&search));) {
            assert_in_range(streams, 1, MAX_CONCURRENCY);
            assert_true(search.count < (int)COUNT_OF(probes));
            probes[search.count++] = (Probe){streams, curve(streams)};
        }
        const int kept = search_bracket(&search).kept, truth = scan(curve, search.bound);
        assert_in_range(kept < 0 ? 0 : probes[kept].streams,
                        truth < 40 ? truth : (int)ceil(truth / 1.05), truth);
        most_loads = MAX(most_loads, search.count - 3);
    }
    return most_loads;
}

TEST(a_smooth_curve_takes_few_loads) {
    assert_in_range(check_curve(straight), 1, 4);
    assert_in_range(check_curve(of_experts), 1, 5);
}

TEST(steps_and_cliffs_are_found_too) {
    assert_in_range(check_curve(of_tiles), 1, 10);
    assert_in_range(check_curve(with_a_cliff), 1, 10);
    assert_in_range(check_curve(with_50_slots), 1, 10);
}

TEST(a_slow_load_below_one_that_keeps_the_bound_is_noise) {
    const Probe probes[] = {{1, 0.2}, {8, 0.05}, {9, 0.11}};
    const Search search = {0.1, 512, probes, 3};
    assert_int_equal(search_bracket(&search).kept, 1);
    assert_int_equal(search_next(&search), 0);
}

// An engine on the straight curve, which keeps 100.5 ms with 90 streams.
typedef struct {
    double head_start;
    int slots;        // more streams do not decode together
    int memory;       // and more than so many fail
    int trials;       // after which the time is up
    int lucky;        // streams whose first repeat is twice as fast
    int most_streams; // the cap
    Benchmark benchmark;
} Fake;

static Status measure(void *context, int index, int repeats, Error *error) {
    Fake *fake = context;
    Result *result = &fake->benchmark.subjects->results[index];
    const int streams = result->load.concurrency;
    if (streams > fake->memory)
        return FAIL(error, STATUS_NO_MEMORY, "no memory");
    for (; result->repeats < repeats && fake->trials > 0; result->repeats++, fake->trials--) {
        const double luck = streams == fake->lucky && result->repeats == 0 ? 2 : 1;
        result->head_start = fake->head_start;
        if (streams <= fake->slots && fake->head_start * (streams - 1) < result->load.output_len)
            series_add(&result->rates[STAGE_DECODE], luck * streams / straight(streams));
    }
    return STATUS_OK;
}

// Returns the trials that the search took.
static int check_fake(Fake fake, int streams, HeadlineLimit limit) {
    static const Load loads[] = {{2048, 128, .concurrency = 1},
                                 {2048, 128, .concurrency = 8},
                                 {2048, 128, .concurrency = 32}};
    Benchmark *benchmark = &fake.benchmark;
    *benchmark = (Benchmark){.repeats = 3, .token_bound = 0.1005, .searches = true};
    benchmark->loads = mem_copy(loads, benchmark->load_count = COUNT_OF(loads), sizeof *loads);
    Subject *subject = benchmark_add(benchmark, NULL, NULL);
    Error error;
    for (int i = 0; i < benchmark->load_count; i++)
        assert_int_equal(measure(&fake, i, 3, &error), STATUS_OK);
    const int trials = fake.trials;
    headline_search(benchmark, subject,
                    &(Prober){measure, &fake, .most_streams = fake.most_streams});
    const Headline headline = headline_of(benchmark, subject, 2048);
    assert_int_equal(headline.limit, limit);
    assert_in_range(headline.kept->load.concurrency, (int)ceil(streams / 1.05), streams);
    assert_int_equal(headline.kept->repeats, 3);
    benchmark_free(benchmark);
    return trials - fake.trials;
}

static const Fake ample = {.slots = 999, .memory = 999, .trials = 999, .most_streams = 512};

TEST(only_the_answer_gets_every_repeat) {
    assert_int_equal(check_fake(ample, 90, LIMIT_LATENCY), 3 + 1);
}

TEST(an_answer_that_its_repeats_refute_is_dropped) {
    Fake fake = ample;
    fake.lucky = fake.most_streams = 94;
    check_fake(fake, 90, LIMIT_LATENCY);
}

TEST(replies_grow_until_the_streams_decode_together) {
    Fake fake = ample;
    fake.head_start = 10; // so the 32 streams have no figure
    assert_int_equal(check_fake(fake, 90, LIMIT_LATENCY), 3 + 2);
    fake.slots = 12;
    assert_in_range(check_fake(fake, 12, LIMIT_CAPACITY), 1, 8);
}

TEST(a_search_says_what_else_ended_it) {
    Fake small = ample, capped = ample, late = ample;
    small.memory = 37;
    check_fake(small, 37, LIMIT_CAPACITY);
    capped.most_streams = 50;
    check_fake(capped, 50, LIMIT_CAP);
    late.trials = 9;
    check_fake(late, 32, LIMIT_UNFINISHED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_smooth_curve_takes_few_loads),
        cmocka_unit_test(steps_and_cliffs_are_found_too),
        cmocka_unit_test(a_slow_load_below_one_that_keeps_the_bound_is_noise),
        cmocka_unit_test(only_the_answer_gets_every_repeat),
        cmocka_unit_test(an_answer_that_its_repeats_refute_is_dropped),
        cmocka_unit_test(replies_grow_until_the_streams_decode_together),
        cmocka_unit_test(a_search_says_what_else_ended_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
