// Prompts with images, from their files to logprobs, against transformers in FP32, on each tier.
//
// TESSERA_TEST_THREADS=1 is for the emulator: it leaves out what is the same on every tier.
#include <assert.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/generate/generator.h"
#include "tests/model/subject.h"
#include "tests/tiers.h"

enum {
    DECODED = 6,      // the fixture's last tokens, which are its greedy reply
    TEXT_TOKENS = 16, // that the reply may use
};

static const char *const models[] = {"tiny-vision-moe", "tiny-vision-dense"};
static const Tier *tier;

static size_t model_count(void) {
    return is_emulated() ? 1 : COUNT_OF(models);
}

static void open_on_tier(Subject *subject, const char *model, EngineOptions options,
                         const char *machine) {
    options.isa = tier;
    options.threads = machine ? 0 : is_emulated() ? 1 : 2;
    subject_open(subject, model, options, machine);
    assert_ptr_equal(subject->runtime.tier, tier);
}

// 0.png, 1.png and so on.
static ImageList read_images(Subject *subject) {
    ImageList images = {0};
    for (bool found = true; found;) {
        char *path = mem_format("%s/%zu.png", subject->folder, images.count);
        Buffer file = {0};
        if ((found = file_exists(path))) {
            assert_ok(file_read(path, MAX_IMAGE_FILE_BYTES, &file, &error));
            const ImageSource source = {.text = buffer_str(&file)};
            assert_ok(media_connector_add(&subject->runtime.multimodal.connector, &source, &images,
                                          &error));
        }
        buffer_free(&file);
        free(path);
    }
    assert_true(images.count > 1);
    return images;
}

static Job *create_job(Subject *subject) {
    Token text[TEXT_TOKENS];
    for (Token id = 0; id < TEXT_TOKENS; id++)
        text[id] = id;
    const Runtime *runtime = &subject->runtime;
    const Request request = {
        .prompt = subject->tokens,
        .prompt_count = subject->count - DECODED,
        .max_tokens = DECODED,
        .sampling = {.top_p = 1, .repetition_penalty = 1},
        .allowed_token_ids = text,
        .allowed_token_count = TEXT_TOKENS,
        .ignore_eos = true,
        .logprobs = true,
        .prompt_logprobs = true,
        .top_logprobs = runtime->config.vocab_size,
    };
    const EngineInfo info = {.vocab_size = runtime->config.vocab_size, .max_new_tokens = DECODED};
    Job *job = job_create(&request, &info, &runtime->generation);
    ImageList images = read_images(subject);
    assert_ok(job_add_images(job, &images, runtime->multimodal.setup.image_token, &error));
    image_list_free(&images);
    return job;
}

typedef struct {
    double worst, kl;
} Distance;

// Over the whole vocabulary, after every token of the prompt and of the reply but the last.
static Distance run(Subject *subject, int chunk) {
    const int vocab_size = subject->runtime.config.vocab_size, rows = subject->count - 1;
    const GeneratorOptions options = {vocab_size, chunk, .turn_start = -1};
    Generator *generator;
    assert_ok(generator_start(&subject->runtime, 0, options, &generator, &error));
    Job *job = create_job(subject);
    generator_submit(generator, job);
    Distance distance = {0};
    for (int row = 0; row < rows; row++) {
        Report report;
        assert_true(generator_next_report(generator, job, 600000, &report));
        assert_int_equal(report.sampled.token, subject->tokens[row + 1]);
        assert_int_equal(report.sampled.top_count, vocab_size);
        for (const TokenScore *top = report.sampled.top; top < report.sampled.top + vocab_size;
             top++) {
            const double expected = subject->logprobs[row * vocab_size + top->id];
            distance.worst = fmax(distance.worst, fabs(top->value - expected));
            distance.kl += exp(expected) * (expected - top->value) / rows;
        }
        free(report.sampled.top);
    }
    generator_release(generator, job);
    generator_stop(&generator);
    return distance;
}

static double assert_matches(Subject *subject, int chunk) {
    const double worst = run(subject, chunk).worst;
    if (!(worst <= 2e-3))
        fail_msg("%s in chunks of %d is off by %g", subject->folder, chunk, worst);
    return worst;
}

TEST(float32_matches_however_the_prompt_is_cut) {
    static const int chunks[] = {1, 6, 7, 50}; // 6 ends just before the first image
    for (size_t i = 0; i < model_count(); i++) {
        Subject subject;
        open_on_tier(&subject, models[i], (EngineOptions){.dtype = DTYPE_FLOAT32}, NULL);
        print_message("%s: worst logprob error %.1e\n", models[i], assert_matches(&subject, 0));
        for (size_t c = 0; c < COUNT_OF(chunks) && !is_emulated(); c++)
            assert_matches(&subject, chunks[c]);
        subject_close(&subject);
    }
}

// Its tower is in the model's file, and a key head has two value heads, whose order shows.
TEST(float32_matches_as_ollama_converts_it) {
    if (is_emulated())
        skip();
    Subject subject;
    const EngineOptions options = {.model = "tests/fixtures/converted/ollama-tiny-vision-moe",
                                   .dtype = DTYPE_FLOAT32};
    open_on_tier(&subject, "tiny-vision-moe", options, NULL);
    print_message("worst logprob error %.1e\n", assert_matches(&subject, 0));
    subject_close(&subject);
}

TEST(float32_matches_on_two_sockets) {
    if (is_emulated())
        skip();
    static const Strategy strategies[] = {STRATEGY_SLICE, STRATEGY_LAYER};
    for (size_t i = 0; i < COUNT_OF(strategies); i++) {
        Subject subject;
        const EngineOptions options = {.dtype = DTYPE_FLOAT32, .placement = strategies[i]};
        open_on_tier(&subject, models[0], options, "1,1/1,1");
        assert_int_equal(subject.runtime.placement->plan.group_count, 2);
        assert_matches(&subject, 0);
        subject_close(&subject);
    }
}

TEST(the_default_dtype_loses_at_most_twice_what_transformers_does_in_bf16) {
    for (size_t i = 0; i < model_count(); i++) {
        Subject subject;
        open_on_tier(&subject, models[i], (EngineOptions){0}, NULL);
        assert_int_equal(subject.runtime.multimodal.type,
                         tier_includes(tier, tier_named("avx512")) ? FLOAT_BF16 : FLOAT_F32);
        const double kl = run(&subject, 0).kl;
        print_message("%s: KL %.1e; transformers in BF16 has %.1e\n", models[i], kl,
                      subject.kl_bound / 2);
        assert_true(kl <= subject.kl_bound);
        subject_close(&subject);
    }
}

// Returns how many pieces it took.
static int encode(const Tower *tower, const Image *image, double flops, float **embeddings) {
    *embeddings = mem_alloc(image_tokens(image) * sizeof(float), tower->config.out_size);
    Encoding encoding = {&image->pixels, .embeddings = *embeddings};
    int pieces = 1;
    while (!tower_encode(tower, &encoding, flops))
        pieces++;
    return pieces;
}

TEST(embeddings_depend_neither_on_the_pieces_nor_on_the_image_before) {
    if (is_emulated())
        skip();
    Subject subject;
    open_on_tier(&subject, models[0], (EngineOptions){0}, NULL);
    const Tower *tower = subject.runtime.multimodal.towers[0];
    ImageList images = read_images(&subject);
    assert(images.items && images.count >= 2);
    float *whole, *pieced, *other;
    assert_int_equal(encode(tower, images.items[0], INFINITY, &whole), 1);
    encode(tower, images.items[1], INFINITY, &other);
    memset(tower->keys, 0xFF, (char *)tower->scratch->tile - tower->keys); // NaNs
    assert_true(encode(tower, images.items[0], 1, &pieced) > 50);
    assert_memory_equal(whole, pieced,
                        image_tokens(images.items[0]) * sizeof(float) * tower->config.out_size);
    free(whole);
    free(pieced);
    free(other);
    pool_leave();
    image_list_free(&images);
    subject_close(&subject);
}

static int run_tier(const Tier *tested) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float32_matches_however_the_prompt_is_cut),
        cmocka_unit_test(float32_matches_as_ollama_converts_it),
        cmocka_unit_test(float32_matches_on_two_sockets),
        cmocka_unit_test(the_default_dtype_loses_at_most_twice_what_transformers_does_in_bf16),
        cmocka_unit_test(embeddings_depend_neither_on_the_pieces_nor_on_the_image_before),
    };
    tier = tested;
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(int argc, char **argv) {
    log_set_level(LOG_WARNING);
    return for_each_tier(argc, argv, run_tier);
}
