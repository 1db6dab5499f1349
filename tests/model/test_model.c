// The forward pass against transformers in FP32, on the tiny fixtures, on each tier.
//
// TESSERA_TEST_THREADS=1 is for the emulator: one thread, mostly one fixture, and no sweep of chunk
// sizes, which tests code that is the same on every tier.
#include "engine/base/log.h"
#include "tests/model/subject.h"
#include "tests/tiers.h"

static const Tier *tier;
static bool emulated;

static int fixture_count(void) {
    return emulated ? 1 : FIXTURE_COUNT;
}

static void open_on_tier(Subject *subject, int fixture, ComputeType dtype, GemmLibrary gemm) {
    const EngineOptions options = {
        .dtype = dtype, .prefill_gemm = gemm, .isa = tier, .threads = emulated ? 1 : 2};
    subject_open(subject, fixtures[fixture], options, NULL);
    assert_ptr_equal(subject->runtime.tier, tier);
}

TEST(float32_prefill_and_decode_match) {
    for (int i = 0; i < fixture_count(); i++) {
        Subject subject;
        open_on_tier(&subject, i, DTYPE_FLOAT32, GEMM_TESSERA);
        const double prefill =
            assert_logprobs(&subject, in_chunks(subject.count), subject.logprobs);
        const double decode = assert_logprobs(&subject, in_chunks(1), subject.logprobs);
        print_message("%s: worst logprob error %.1e in prefill, %.1e in decode\n", fixtures[i],
                      prefill, decode);
        subject_close(&subject);
    }
}

TEST(float32_matches_however_the_prompt_is_cut_or_batched) {
    if (emulated)
        skip();
    static const int chunks[] = {2, 3, 7, 8, 9, 31, 32, 33, 63, 64, 65, -4, -20, -100};
    for (int i = 0; i < FIXTURE_COUNT; i++) {
        Subject subject;
        open_on_tier(&subject, i, DTYPE_FLOAT32, GEMM_TESSERA);
        for (size_t c = 0; c < COUNT_OF(chunks) && i < SWEPT_COUNT; c++)
            assert_logprobs(&subject, in_chunks(chunks[c]), subject.logprobs);
        assert_logprobs(&subject, (Feed){.copies = 4, .chunks = {1, -5, -70, 33}},
                        subject.logprobs);
        subject_close(&subject);
    }
}

TEST(float32_matches_wherever_a_pass_is_paused) {
    if (emulated)
        skip();
    for (int i = 0; i < SWEPT_COUNT; i++) {
        Subject subject;
        open_on_tier(&subject, i, DTYPE_FLOAT32, GEMM_TESSERA);
        for (int most = 1; most <= 8; most *= 8)
            assert_logprobs(
                &subject, (Feed){.copies = 2, .chunks = {subject.count, 100}, .most_blocks = most},
                subject.logprobs);
        subject_close(&subject);
    }
}

TEST(float32_matches_through_onednn) {
    for (int i = 0; i < fixture_count(); i++) {
        Subject subject;
        open_on_tier(&subject, i, DTYPE_FLOAT32, GEMM_ONEDNN);
        const Layer *layer = subject.runtime.placement->replicas->model->parts->layers;
        const Matrix *out = layer->kind == LAYER_DELTA ? &layer->delta.out : &layer->attention.out;
        assert_non_null(out->shards->onednn_blocks);
        assert_logprobs(&subject, in_chunks(100), subject.logprobs);
        subject_close(&subject);
    }
}

static void assert_close_to_float32(int fixture, const float *exact, GemmLibrary gemm, int chunk) {
    Subject subject;
    open_on_tier(&subject, fixture, DTYPE_BFLOAT16, gemm);
    const double kl = assert_kl_bound(&subject, in_chunks(chunk), exact);
    print_message("%s, %s, chunks of %d: KL %.1e; transformers in BF16 has %.1e\n",
                  fixtures[fixture], gemm == GEMM_ONEDNN ? "onednn" : "tessera", chunk, kl,
                  subject.kl_bound / 2);
    subject_close(&subject);
}

TEST(the_default_dtype_loses_at_most_twice_what_transformers_does_in_bf16) {
    for (int i = 0; i < fixture_count(); i++) {
        Subject subject;
        open_on_tier(&subject, i, DTYPE_FLOAT32, GEMM_TESSERA);
        float *exact = subject_run(&subject, in_chunks(subject.count));
        assert_close_to_float32(i, exact, GEMM_TESSERA, subject.count);
        assert_close_to_float32(i, exact, GEMM_TESSERA, 1);
        // oneDNN has BF16 only where AVX-512 is, which the reference tier cannot promise.
        if (tier->base)
            assert_close_to_float32(i, exact, GEMM_ONEDNN, subject.count);
        free(exact);
        subject_close(&subject);
    }
}

// This is all that the emulator runs of these families: a step of many rows, and one of three.
TEST(the_later_families_keep_that_bound_in_chunks) {
    for (int i = SWEPT_COUNT; i < FIXTURE_COUNT; i++) {
        Subject subject;
        open_on_tier(&subject, i, DTYPE_BFLOAT16, GEMM_TESSERA);
        subject.count = emulated ? 70 : subject.count;
        const double kl = assert_kl_bound(&subject, in_chunks(67), subject.logprobs);
        print_message("%s: KL %.1e, within %.1e\n", fixtures[i], kl, subject.kl_bound);
        subject_close(&subject);
    }
}

// Two copies of the prompt fill the workspace, so a buffer that is too short spoils the last rows.
TEST(a_full_step_of_experts_is_right_to_its_last_row) {
    Subject subject;
    open_on_tier(&subject, 0, DTYPE_BFLOAT16, GEMM_TESSERA);
    const int rows = 2 * subject.count, vocab_size = subject.runtime.config.vocab_size;
    assert_int_equal(subject.runtime.input.max_rows, rows);
    float *logprobs = subject_run(&subject, (Feed){.copies = 2, .chunks = {rows, rows}});
    const float *exact = subject.logprobs + (subject.count - 1) * vocab_size;
    const float *last = logprobs + (rows - 1) * vocab_size;
    double kl = 0;
    for (int i = 0; i < vocab_size; i++)
        kl += expf(exact[i]) * ((double)exact[i] - last[i]);
    if (!(kl <= subject.kl_bound))
        fail_msg("the KL is %g, above %g", kl, subject.kl_bound);
    free(logprobs);
    subject_close(&subject);
}

static int run_tier(const Tier *tested) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float32_prefill_and_decode_match),
        cmocka_unit_test(float32_matches_however_the_prompt_is_cut_or_batched),
        cmocka_unit_test(float32_matches_wherever_a_pass_is_paused),
        cmocka_unit_test(float32_matches_through_onednn),
        cmocka_unit_test(the_default_dtype_loses_at_most_twice_what_transformers_does_in_bf16),
        cmocka_unit_test(the_later_families_keep_that_bound_in_chunks),
        cmocka_unit_test(a_full_step_of_experts_is_right_to_its_last_row),
    };
    tier = tested;
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(int argc, char **argv) {
    log_set_level(LOG_WARNING);
    emulated = is_emulated();
    return for_each_tier(argc, argv, run_tier);
}
