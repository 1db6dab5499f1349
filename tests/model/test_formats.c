// Each checkpoint format against transformers in FP32, on the weights that the format's own package
// decodes, on each tier. TESSERA_TEST_THREADS=1 is for the emulator, and takes one family, and
// fewer tokens in FP32.
#include "engine/base/log.h"
#include "tests/model/subject.h"
#include "tests/tiers.h"

static const Tier *tier;
static bool emulated;

static void open_on_tier(Subject *subject, const char *fixture, ComputeType dtype, KvCacheType kv) {
    const EngineOptions options = {
        .dtype = dtype, .kv_cache_dtype = kv, .isa = tier, .threads = emulated ? 1 : 2};
    subject_open(subject, fixture, options, NULL);
    assert_ptr_equal(subject->runtime.tier, tier);
}

static bool is_wanted(const char *const *name) {
    return *name && (!emulated || name < quantized_fixtures + FORMAT_COUNT);
}

TEST(float32_matches) {
    double worst = 0;
    for (const char *const *name = quantized_fixtures; is_wanted(name); name++) {
        Subject subject;
        open_on_tier(&subject, *name, DTYPE_FLOAT32, KV_CACHE_AUTO);
        const Feed feeds[] = {{.copies = 1, .chunks = {101}, .count = emulated ? 12 : 0},
                              {.copies = 1, .chunks = {-4}, .count = emulated ? 3 : 24}};
        for (size_t i = 0; i < COUNT_OF(feeds); i++)
            worst = fmax(worst, assert_logprobs(&subject, feeds[i], subject.logprobs));
        subject_close(&subject);
    }
    print_message("the worst logprob error is %.1e\n", worst);
}

// One row, a few and many take different kernels.
TEST(the_default_dtype_loses_at_most_twice_what_its_rounding_does_in_transformers) {
    double worst = 0;
    for (const char *const *name = quantized_fixtures; is_wanted(name); name++) {
        Subject subject;
        open_on_tier(&subject, *name, DTYPE_BFLOAT16, KV_CACHE_AUTO);
        const int chunks[] = {subject.count, -7, 1};
        for (int i = 0; i < (emulated ? 2 : 3); i++) {
            const double kl = assert_kl_bound(&subject, in_chunks(chunks[i]), subject.logprobs);
            worst = fmax(worst, kl / subject.kl_bound);
        }
        subject_close(&subject);
    }
    print_message("the worst KL is %.2f of its bound\n", worst);
}

// Returns false for a fixture whose rows are not whole blocks of those types.
static bool assert_quantized_kl(const char *fixture, bool to_four_bits) {
    const Quantization type = to_four_bits ? QUANTIZE_INT4 : QUANTIZE_INT8;
    const EngineOptions options = {
        .quantization = type, .dense_quantization = type, .isa = tier, .threads = 2};
    Subject subject;
    subject_open(&subject, fixture, options, NULL);
    subject.kl_bound = to_four_bits ? subject.q4_0_kl_bound : subject.q8_0_kl_bound;
    const bool has_bound = subject.kl_bound > 0;
    if (has_bound) {
        const double prefill = assert_kl_bound(&subject, in_chunks(200), subject.logprobs);
        const double decode = assert_kl_bound(&subject, in_chunks(-4), subject.logprobs);
        print_message("%s, %s: KL %.1e in prefill and %.1e in decode, within %.1e\n", fixture,
                      to_four_bits ? "int4" : "int8", prefill, decode, subject.kl_bound);
    }
    subject_close(&subject);
    return has_bound;
}

TEST(quantizing_at_load_loses_at_most_twice_what_q8_0_and_q4_0_do_in_transformers) {
    if (emulated)
        skip();
    int checked = 0;
    for (int i = 0; i < FIXTURE_COUNT; i++)
        checked +=
            assert_quantized_kl(fixtures[i], false) && assert_quantized_kl(fixtures[i], true);
    assert_true(checked >= 4);
}

// One fixture's heads end in a short group.
TEST(int8_kv_loses_what_it_does_in_transformers) {
    static const char *const names[] = {"quantized/ct-w4a16", "quantized/fp8-block"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Subject subject;
        open_on_tier(&subject, names[i], DTYPE_FLOAT32, KV_CACHE_INT8);
        const double kl = subject_kl(&subject, in_chunks(-70), subject.logprobs);
        print_message("%s: KL %.2e; simulated %.2e\n", names[i], kl, subject.int8_kv_kl_bound / 2);
        assert_true(kl <= subject.int8_kv_kl_bound && kl >= subject.int8_kv_kl_bound / 4);
        subject_close(&subject);
    }
}

static int run_tier(const Tier *tested) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float32_matches),
        cmocka_unit_test(
            the_default_dtype_loses_at_most_twice_what_its_rounding_does_in_transformers),
        cmocka_unit_test(
            quantizing_at_load_loses_at_most_twice_what_q8_0_and_q4_0_do_in_transformers),
        cmocka_unit_test(int8_kv_loses_what_it_does_in_transformers),
    };
    tier = tested;
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(int argc, char **argv) {
    log_set_level(LOG_WARNING);
    emulated = is_emulated();
    return for_each_tier(argc, argv, run_tier);
}
