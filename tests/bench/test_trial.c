// A benchmark's figures, from scripted times. The expected values are worked out by hand.
#include <math.h>

#include "bench/load/arrivals.h"
#include "bench/load/completion.h"
#include "bench/suite/report.h"
#include "engine/base/sizes.h"
#include "tests/unit.h"

static void assert_near(double actual, double expected) {
    if (!(fabs(actual - expected) <= 1e-9 * fabs(expected)))
        fail_msg("%.12g is not %.12g", actual, expected);
}

// Adds `count` tokens, one each `gap` from `first` on.
static void script(Timeline *timeline, double first, double gap, int count) {
    for (int i = 0; i < count; i++)
        timeline_add(timeline, (Arrival){first + i * gap, timeline_tokens(timeline) + 1});
}

static Trial trial_from(double start, int input_len, int concurrency) {
    Trial trial = trial_create((Load){input_len, 100, .concurrency = concurrency}, 0, 0, 1000);
    trial.start = start;
    return trial;
}

TEST(the_head_start_is_of_the_streams_that_began_before_any_ended) {
    Trial trial = trial_from(0, 10, 4);
    script(&trial.timelines[0], 3.25, 0.5, 10);
    script(&trial.timelines[1], 1, 0.5, 10); // has 9 tokens at 5.25, and ends at 5.5
    script(&trial.timelines[2], 5.25, 0.5, 10);
    script(&trial.timelines[3], 7.25, 0.5, 10);
    assert_near(trial_head_start(&trial), 4.5);
    trial_free(&trial);
}

TEST(percentiles_interpolate) {
    Series series = {0};
    assert_true(isnan(series_median(&series)));
    const double values[] = {40, 10, NAN, 30, 20};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        series_add(&series, values[i]);
    assert_near(series_percentile(&series, 0), 10);
    assert_near(series_median(&series), 25);
    assert_near(series_percentile(&series, 90), 37);
    assert_near(series_percentile(&series, 100), 40);
    series_free(&series);
}

// The share of gaps below the mean is the gamma distribution's function at its mean: erf(sqrt(1/2))
// for a shape of 1/2, 1 - 1/e for 1, and 1 - 3/e^2 for 2. The variance is mean^2 / shape.
TEST(gaps_between_requests_follow_a_gamma_distribution) {
    enum {
        COUNT = 100000
    };
    static double times[COUNT];
    const double shapes[] = {0.5, 1, 2}, shares[] = {erf(sqrt(0.5)), 1 - exp(-1), 1 - 3 * exp(-2)};
    for (size_t s = 0; s < COUNT_OF(shapes); s++) {
        arrivals_draw(&(Random){s}, 4, shapes[s], COUNT, times);
        assert_near(times[COUNT - 1], COUNT / 4.0);
        double below = 0, variance = 0;
        for (int i = 0; i < COUNT; i++) {
            const double gap = 4 * (times[i] - (i > 0 ? times[i - 1] : 0));
            below += gap < 1;
            variance += (gap - 1) * (gap - 1) / COUNT;
        }
        assert_true(fabs(below / COUNT - shares[s]) < 0.006);
        assert_true(fabs(variance * shapes[s] - 1) < 0.05);
    }
    arrivals_draw(&(Random){0}, 4, INFINITY, 3, times);
    assert_near(times[0], 0.25);
    assert_near(times[1], 0.5);
    arrivals_draw(&(Random){0}, INFINITY, 1, 3, times);
    assert_near(times[2], 0);
}

TEST(under_a_rate_the_whole_run_and_every_gap_count) {
    Trial trial = trial_create((Load){50, 3, 2, 1, INFINITY}, 0, 0, 1000);
    assert_near(trial.timelines[1].due, 2);
    trial.start = 100;
    script(&trial.timelines[0], 101.5, 0.1, 3);
    script(&trial.timelines[1], 103, 1, 3);
    Series gaps = {0};
    assert_near(trial_prefill_rate(&trial), 100 / 5.0);
    assert_near(trial_decode_rate(&trial, &gaps), 6 / 5.0);
    assert_int_equal(gaps.count, 4);
    assert_near(series_median(&gaps), 0.55);
    series_free(&gaps);
    trial_free(&trial);
}

// The first stream crawls while the second's prompt is read, and the second races once it is alone.
TEST(only_the_time_when_all_decode_counts) {
    Trial trial = trial_from(100, 600, 2);
    script(&trial.timelines[0], 102, 2, 2);
    script(&trial.timelines[0], 106, 0.25, 9);
    script(&trial.timelines[1], 106, 0.25, 9);
    script(&trial.timelines[1], 108.01, 0.01, 2);
    Series gaps = {0};
    assert_near(trial_prefill_rate(&trial), 200);
    assert_near(trial_decode_rate(&trial, &gaps), 8);
    assert_int_equal(gaps.count, 16);
    assert_near(series_percentile(&gaps, 0), 0.25);
    assert_near(series_percentile(&gaps, 100), 0.25);
    series_free(&gaps);
    trial_free(&trial);
}

TEST(the_order_of_tokens_within_a_step_does_not_matter) {
    for (int sign = -1; sign <= 1; sign += 2) {
        Trial trial = trial_from(0, 1, 8);
        for (int i = 0; i < 7; i++)
            script(&trial.timelines[i], 1 + 0.01 * i, 0.5, 6);
        script(&trial.timelines[7], 1.5 + 0.1 * sign, 0.5, 6);
        Series gaps = {0};
        assert_near(trial_decode_rate(&trial, &gaps), 16);
        series_free(&gaps);
        trial_free(&trial);
    }
}

TEST(streams_that_take_turns_have_no_decode_rate) {
    Trial trial = trial_from(0, 1, 2);
    script(&trial.timelines[0], 1, 1, 5);
    script(&trial.timelines[1], 6, 1, 5);
    Series gaps = {0};
    assert_true(isnan(trial_decode_rate(&trial, &gaps)));
    assert_int_equal(gaps.count, 0);
    trial_free(&trial);
}

TEST(tokens_that_were_cached_or_cut_off_are_not_prefill) {
    Trial trial = trial_from(0, 100, 3);
    for (int i = 0; i < 3; i++)
        script(&trial.timelines[i], 2, 1, 1);
    trial.timelines[0].cached_tokens = 90;
    trial.timelines[1].prompt_tokens = 30;
    trial.timelines[2].prompt_tokens = 101;
    assert_near(trial_prefill_rate(&trial), (10 + 30 + 100) / 2.0);
    trial_free(&trial);
}

// Line i comes at i + 1 seconds. `lines` ends with NULL.
static void assert_rates(const char *const *lines, double prefill, double decode) {
    Trial trial = trial_from(0, 60, 1);
    CompletionReader reader = {.timeline = trial.timelines, .output_len = 100};
    for (int i = 0; lines[i]; i++)
        assert_ok(completion_read_line(&reader, str_from(lines[i]), i + 1, &error));
    assert_ok(completion_end(&reader, &error));
    Series gaps = {0};
    assert_near(trial_prefill_rate(&trial), prefill);
    assert_near(trial_decode_rate(&trial, &gaps), decode);
    series_free(&gaps);
    trial_free(&trial);
}

#define TEXT(rest) "data: {\"choices\": [{\"text\": \"a\", \"finish_reason\": null}]" rest "}"
#define LAST(rest) "data: {\"choices\": [{\"text\": \"\", \"finish_reason\": \"length\"}]" rest "}"
#define USAGE(count) ", \"usage\": {\"completion_tokens\": " #count "}"
#define TIMINGS(count) ", \"timings\": {\"predicted_n\": " #count "}"

TEST(each_servers_way_to_count_tokens_is_understood) {
    assert_rates((const char *[]){": heartbeat", TEXT(USAGE(1)), TEXT(USAGE(4)), LAST(USAGE(9)),
                                  "data: {\"choices\": []" USAGE(9) "}", "data: [DONE]\r", NULL},
                 30, 4);
    assert_rates((const char *[]){TEXT(TIMINGS(1)), TEXT(TIMINGS(3)), LAST(USAGE(3)), NULL}, 60, 2);
    assert_rates((const char *[]){TEXT(""), "", TEXT(""), LAST(""), NULL}, 60, 0.5);
    assert_rates((const char *[]){TEXT(""), TEXT(""), TEXT(""), LAST(USAGE(15)), NULL}, 60, 5);
}

TEST(shares_use_the_best_median_and_each_kinds_own_peak) {
    Benchmark benchmark = {.loads = mem_copy(&(Load){1000, 1, .concurrency = 1}, 1, sizeof(Load)),
                           .load_count = 1};
    Result *result = benchmark_add(&benchmark, NULL, NULL)->results;
    limits_add(&result->limits, &(MachineLimits){.read = {40, 900}, .peak = {100, 0, 400}});
    limits_add(&result->limits, &(MachineLimits){.read = {50, 20}, .peak = {100, 0, 400}});
    limits_add(&result->limits, &(MachineLimits){.read = {60, 30}, .peak = {100, 0, 400}});
    series_add(&result->rates[STAGE_DECODE], 8);
    result->decode_bytes = 5;
    assert_near(result_share(result, STAGE_DECODE), 40.0 / 50);

    series_add(&result->rates[STAGE_PREFILL], 100); // 10 s, of which 1 + 2 at the peaks
    result->prefill_operations[ARITHMETIC_FP32] = 100;
    result->prefill_operations[ARITHMETIC_INT8] = 800;
    assert_near(result_share(result, STAGE_PREFILL), 0.3);
    benchmark_free(&benchmark);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_head_start_is_of_the_streams_that_began_before_any_ended),
        cmocka_unit_test(percentiles_interpolate),
        cmocka_unit_test(gaps_between_requests_follow_a_gamma_distribution),
        cmocka_unit_test(under_a_rate_the_whole_run_and_every_gap_count),
        cmocka_unit_test(only_the_time_when_all_decode_counts),
        cmocka_unit_test(the_order_of_tokens_within_a_step_does_not_matter),
        cmocka_unit_test(streams_that_take_turns_have_no_decode_rate),
        cmocka_unit_test(tokens_that_were_cached_or_cut_off_are_not_prefill),
        cmocka_unit_test(each_servers_way_to_count_tokens_is_understood),
        cmocka_unit_test(shares_use_the_best_median_and_each_kinds_own_peak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
