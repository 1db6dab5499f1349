// The forward pass against transformers in FP32, on the tiny fixtures, on each tier.
//
// TESSERA_TEST_THREADS=1 is for the emulator: one thread, and none of the sweeps, which test code
// that is the same on every tier.
#include "engine/base/log.h"
#include "engine/load/safetensors.h"
#include "tests/model/feed.h"
#include "tests/tiers.h"

static const double logprob_tolerance = 1e-3;
static const char *const fixtures[] = {"tiny-moe", "tiny-dense", "tiny-llama"};

static Tier tier;
static bool emulated;

// A fixture, loaded, with what transformers made of it.
typedef struct {
    Runtime runtime;
    char *folder;
    Token *tokens;
    int count;
    float *logprobs; // [count][vocab_size]
} Subject;

static void *read_tensor(const Safetensors *file, const char *name, int *rows) {
    const StoredTensor *tensor = safetensors_find(file, name);
    assert_non_null(tensor);
    void *data = mem_alloc(tensor->bytes, 1);
    assert_ok(safetensors_read(tensor, 0, tensor->bytes, data, &error));
    *rows = (int)tensor->shape[0];
    return data;
}

static void open_subject(Subject *subject, const char *fixture, EngineOptions options,
                         const PoolShape *shape) {
    *subject = (Subject){.folder = mem_format("tests/fixtures/%s", fixture)};
    char *path = mem_format("%s/expected.safetensors", subject->folder);
    Safetensors *expected;
    assert_ok(safetensors_open_file(path, &expected, &error));
    subject->tokens = read_tensor(expected, "tokens", &subject->count);
    subject->logprobs = read_tensor(expected, "logprobs", &subject->count);
    safetensors_close(&expected);
    free(path);

    options.model = subject->folder;
    options.isa = tier_name(tier);
    options.threads = emulated ? 1 : 2;
    options.max_num_seqs = MAX_COPIES;
    options.max_model_len = subject->count;
    options.max_num_batched_tokens = 2 * subject->count;
    assert_ok(runtime_prepare(&subject->runtime, &options, &error));
    assert_ok(runtime_load(&subject->runtime, &options, shape, &error));
    assert_int_equal(subject->runtime.tier, tier);
}

static void close_subject(Subject *subject) {
    runtime_close(&subject->runtime);
    free(subject->folder);
    free(subject->tokens);
    free(subject->logprobs);
}

// Returns the logprobs of every copy.
static float *run(Subject *subject, Feed feed) {
    feed.tokens = subject->tokens;
    feed.count = subject->count;
    float *logits = feed_run(&subject->runtime, &feed);
    const size_t vocab_size = subject->runtime.config.vocab_size;
    for (int row = 0; row < feed.copies * feed.count; row++) {
        double total = 0;
        for (size_t i = 0; i < vocab_size; i++)
            total += expf(logits[row * vocab_size + i]);
        const float log_total = (float)log(total);
        for (size_t i = 0; i < vocab_size; i++)
            logits[row * vocab_size + i] -= log_total;
    }
    return logits;
}

static size_t logprob_count(const Subject *subject) {
    return (size_t)subject->count * subject->runtime.config.vocab_size;
}

// Returns the worst difference.
static double assert_matches(Subject *subject, Feed feed) {
    float *logprobs = run(subject, feed);
    const size_t count = logprob_count(subject);
    double worst = 0;
    for (size_t i = 0; i < feed.copies * count; i++) {
        const double difference = fabsf(logprobs[i] - subject->logprobs[i % count]);
        if (!(difference <= logprob_tolerance))
            fail_msg("%s in chunks of %d: token %zu is off by %g", subject->folder,
                     feed.chunks[i / count], i % count / subject->runtime.config.vocab_size,
                     difference);
        worst = fmax(worst, difference);
    }
    free(logprobs);
    return worst;
}

static Feed in_chunks(int tokens) {
    return (Feed){.copies = 1, .chunks = {tokens}};
}

static const EngineOptions float32 = {.dtype = "float32"};
static const Feed mixed_batch = {.copies = 4, .chunks = {1, -5, -70, 33}};

TEST(float32_prefill_and_decode_match) {
    for (size_t i = 0; i < (emulated ? 1 : COUNT_OF(fixtures)); i++) {
        Subject subject;
        open_subject(&subject, fixtures[i], float32, NULL);
        const double prefill = assert_matches(&subject, in_chunks(subject.count));
        const double decode = assert_matches(&subject, in_chunks(1));
        print_message("%s: worst logprob error %.1e in prefill, %.1e in decode\n", fixtures[i],
                      prefill, decode);
        close_subject(&subject);
    }
}

TEST(float32_matches_however_the_prompt_is_cut_or_batched) {
    if (emulated)
        skip();
    static const int chunks[] = {2, 3, 7, 8, 9, 31, 32, 33, 63, 64, 65, -4, -20, -100};
    for (size_t i = 0; i < COUNT_OF(fixtures); i++) {
        Subject subject;
        open_subject(&subject, fixtures[i], float32, NULL);
        for (size_t c = 0; c < COUNT_OF(chunks); c++)
            assert_matches(&subject, in_chunks(chunks[c]));
        assert_matches(&subject, mixed_batch);
        close_subject(&subject);
    }
}

TEST(float32_matches_on_uneven_teams) {
    if (emulated)
        skip();
    const PoolShape shapes[] = {
        {(int[]){1}, 1, NULL, true},
        {(int[]){3, 1, 2}, 3, NULL, true},
        {(int[]){9, 8}, 2, NULL, true},
    };
    for (size_t i = 0; i < COUNT_OF(fixtures); i++) {
        for (size_t s = 0; s < COUNT_OF(shapes); s++) {
            Subject subject;
            open_subject(&subject, fixtures[i], float32, &shapes[s]);
            assert_matches(&subject, in_chunks(subject.count));
            assert_matches(&subject, (Feed){.copies = 2, .chunks = {-8, -40}});
            close_subject(&subject);
        }
    }
}

TEST(float32_matches_through_onednn) {
    const PoolShape teams = {(int[]){2, 1}, 2, NULL, true};
    for (size_t i = 0; i < (emulated ? 1 : COUNT_OF(fixtures)); i++) {
        Subject subject;
        open_subject(&subject, fixtures[i],
                     (EngineOptions){.dtype = "float32", .prefill_gemm = "onednn"},
                     emulated ? NULL : &teams);
        assert_non_null(subject.runtime.model->layers[0].dense.down.shards[0].onednn_blocks);
        assert_matches(&subject, in_chunks(100));
        close_subject(&subject);
    }
}

static double transformers_bfloat16_kl(const Subject *subject) {
    char *path = mem_format("%s/expected.json", subject->folder);
    Json *expected;
    double kl = 0;
    assert_ok(json_parse_file(path, &expected, &error));
    assert_true(json_to_double(json_get(expected, "bfloat16_kl"), &kl));
    json_free(&expected);
    free(path);
    return kl;
}

static void assert_close_to_float32(const char *fixture, const float *exact, const char *gemm,
                                    int chunk) {
    Subject subject;
    open_subject(&subject, fixture, (EngineOptions){.prefill_gemm = gemm}, NULL);
    float *rounded = run(&subject, in_chunks(chunk));
    double kl = 0;
    for (size_t i = 0; i < logprob_count(&subject); i++)
        kl += expf(exact[i]) * ((double)exact[i] - rounded[i]) / subject.count;

    const double theirs = transformers_bfloat16_kl(&subject);
    print_message("%s, %s, chunks of %d: KL %.1e; transformers in BF16 has %.1e\n", fixture, gemm,
                  chunk, kl, theirs);
    assert_true(kl <= 2 * theirs);
    free(rounded);
    close_subject(&subject);
}

TEST(the_default_dtype_loses_at_most_twice_what_transformers_does_in_bf16) {
    for (size_t i = 0; i < (emulated ? 1 : COUNT_OF(fixtures)); i++) {
        Subject subject;
        open_subject(&subject, fixtures[i], float32, NULL);
        float *exact = run(&subject, in_chunks(subject.count));
        assert_close_to_float32(fixtures[i], exact, "tessera", subject.count);
        assert_close_to_float32(fixtures[i], exact, "tessera", 1);
        // oneDNN has BF16 only where AVX-512 is, which the reference tier cannot promise.
        if (tier != TIER_REFERENCE)
            assert_close_to_float32(fixtures[i], exact, "onednn", subject.count);
        free(exact);
        close_subject(&subject);
    }
}

static int run_tier(Tier tested) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float32_prefill_and_decode_match),
        cmocka_unit_test(float32_matches_however_the_prompt_is_cut_or_batched),
        cmocka_unit_test(float32_matches_on_uneven_teams),
        cmocka_unit_test(float32_matches_through_onednn),
        cmocka_unit_test(the_default_dtype_loses_at_most_twice_what_transformers_does_in_bf16),
    };
    tier = tested;
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(int argc, char **argv) {
    log_set_level(LOG_WARNING);
    const char *threads = getenv("TESSERA_TEST_THREADS");
    emulated = threads && strcmp(threads, "1") == 0;
    return for_each_tier(argc, argv, run_tier);
}
