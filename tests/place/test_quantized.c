// Quantized weights under every strategy. Slices cut through the fixtures' groups and spans.
#include "engine/base/log.h"
#include "tests/model/subject.h"
#include "tests/options.h"

static const char *const machines[] = {"1/1", "2,1/1,1"};
static const Feed feed = {.copies = 2, .chunks = {-2, 40}, .count = 40};

// The fixture must give `expected`, or else transformers' logprobs, and have one identity.
static void assert_same_everywhere(const char *fixture, EngineOptions options,
                                   const float *expected) {
    options.dtype = DTYPE_FLOAT32;
    options.prefix_cache_dir = "unused";
    uint64_t identity = 0;
    for (size_t i = 0; i < COUNT_OF(machines) * STRATEGIES; i++) {
        Subject subject;
        options.placement = nth_strategy(i);
        subject_open(&subject, fixture, options, machines[i / STRATEGIES]);
        Feed last_replica = feed;
        last_replica.replica = subject.runtime.placement->plan.replica_count - 1;
        assert_logprobs(&subject, last_replica, expected ? expected : subject.logprobs);
        identity = i == 0 ? subject.runtime.identity[0] : identity;
        assert_true(identity != 0 && subject.runtime.identity[0] == identity);
        subject_close(&subject);
    }
}

TEST(every_format_matches_transformers) {
    for (const char *const *name = quantized_fixtures; *name; name++)
        assert_same_everywhere(*name, (EngineOptions){0}, NULL);
}

TEST(weights_that_are_quantized_while_loading_are_the_same_as_on_one_node) {
    static const EngineOptions cases[] = {
        {.quantization = QUANTIZE_INT4, .dense_quantization = QUANTIZE_INT8},
        {.quantization = QUANTIZE_INT8, .dense_quantization = QUANTIZE_INT4},
        {.quantization = QUANTIZE_INT4,
         .dense_quantization = QUANTIZE_INT8,
         .load_format = LOAD_DUMMY},
    };
    for (int i = 0; i < FIXTURE_COUNT; i++) {
        Subject subject;
        EngineOptions options = cases[i % COUNT_OF(cases)];
        options.dtype = DTYPE_FLOAT32;
        subject_open(&subject, fixtures[i], options, "1");
        const Layer *layer = subject.runtime.placement->replicas->model->parts->layers;
        const Expert *expert = layer->experts ? layer->experts : &layer->dense;
        assert_int_equal(expert->gate_up.layout.codes,
                         i % COUNT_OF(cases) == 1 ? CODES_8 : CODES_4);
        float *expected = subject_run(&subject, in_chunks(subject.count));
        assert_same_everywhere(fixtures[i], options, expected);
        free(expected);
        subject_close(&subject);
    }
}

int main(void) {
    log_set_level(LOG_ERROR);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_matches_transformers),
        cmocka_unit_test(weights_that_are_quantized_while_loading_are_the_same_as_on_one_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
