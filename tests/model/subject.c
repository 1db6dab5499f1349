#include "tests/model/subject.h"

#include "tests/numa/machine.h"

const char *const quantized_fixtures[] = {
    "quantized/awq",
    "quantized/ct-fp8",
    "quantized/ct-mxfp4",
    "quantized/ct-nvfp4",
    "quantized/ct-w4a16",
    "quantized/ct-w4a16-zeros",
    "quantized/ct-w8a16",
    "quantized/ct-w8a8",
    "quantized/fp8-block",
    "quantized/gguf-blocks",
    "quantized/gguf-k-quants",
    "quantized/gguf-low-bits",
    "quantized/gptq-symmetric",
    "quantized/gptq-v1",
    "quantized/gptq-v2",
    "quantized/modelopt-nvfp4",
    "quantized/quark-mxfp4",
    "quantized/ordered-ct-w4a16",
    "quantized/ordered-gptq",
    "quantized/stacked-fp8",
    "quantized/stacked-modelopt",
    "quantized/granite-ct-fp8",
    "quantized/qwen3-awq",
    "quantized/qwen3-moe-fp8-block",
    "quantized/qwen3-moe-gptq",
    "quantized/qwen3-next-awq",
    "quantized/qwen3-next-ct-w4a16",
    "quantized/qwen3-next-fp8-block",
    NULL,
};

void *subject_expected(const Subject *subject, const char *name, int *rows) {
    char *path = mem_format("%s/expected.safetensors", subject->folder);
    Tensors *tensors;
    assert_ok(tensors_open_file(path, &tensors, &error));
    const StoredTensor *tensor = tensors_find(tensors, name);
    void *data = NULL;
    if (tensor) {
        data = mem_alloc(tensor->bytes, 1);
        assert_ok(tensor_read(tensor, 0, tensor->bytes, data, &error));
        *rows = (int)tensor->shape[0];
    }
    tensors_close(&tensors);
    free(path);
    return data;
}

// 0 if the fixture lacks the figure.
static double twice(const Json *figures, const char *name) {
    double kl = 0;
    json_to_double(json_get(figures, name), &kl);
    return 2 * kl;
}

static void read_expected(Subject *subject) {
    subject->tokens = subject_expected(subject, "tokens", &subject->count);
    subject->logprobs = subject_expected(subject, "logprobs", &subject->count);
    assert_true(subject->tokens && subject->logprobs);

    char *path = mem_format("%s/expected.json", subject->folder);
    Json *figures;
    assert_ok(json_parse_file(path, &figures, &error));
    subject->kl_bound = twice(figures, "bfloat16_kl");
    json_to_double(json_get(figures, "default_kl_bound"), &subject->kl_bound); // if it is quantized
    subject->int8_kv_kl_bound = twice(figures, "int8_kv_kl");
    subject->q8_0_kl_bound = twice(figures, "q8_0_kl");
    subject->q4_0_kl_bound = twice(figures, "q4_0_kl");
    json_free(&figures);
    free(path);
}

void subject_open(Subject *subject, const char *fixture, EngineOptions options,
                  const char *machine) {
    *subject = (Subject){.folder = mem_format("tests/fixtures/%s", fixture)};
    read_expected(subject);
    options.model = options.model ? options.model : subject->folder;
    options.max_num_seqs = MAX_COPIES;
    options.max_model_len = subject->count;
    options.max_num_batched_tokens = 2 * subject->count;
    options.no_huge_pages = machine != NULL; // each of many small regions would clear 2 MiB
    assert_ok(runtime_prepare(&subject->runtime, &options, &error));
    if (machine) {
        machine_of(machine, &subject->runtime.settings.topology);
        subject->runtime.settings.request.threads = options.threads;
    }
    assert_ok(runtime_load(&subject->runtime, &options, &error));
}

void subject_close(Subject *subject) {
    runtime_close(&subject->runtime);
    free(subject->folder);
    free(subject->tokens);
    free(subject->logprobs);
}

float *subject_run(Subject *subject, Feed feed) {
    feed.tokens = subject->tokens;
    feed.count = feed.count > 0 ? feed.count : subject->count;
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

double assert_logprobs(Subject *subject, Feed feed, const float *expected) {
    float *logprobs = subject_run(subject, feed);
    const size_t vocab_size = subject->runtime.config.vocab_size;
    const size_t count = (feed.count > 0 ? feed.count : subject->count) * vocab_size;
    double worst = 0;
    for (size_t i = 0; i < feed.copies * count; i++) {
        const double difference = fabsf(logprobs[i] - expected[i % count]);
        if (!(difference <= 1e-3))
            fail_msg("%s in chunks of %d: token %zu is off by %g", subject->folder,
                     feed.chunks[i / count], i % count / vocab_size, difference);
        worst = fmax(worst, difference);
    }
    free(logprobs);
    return worst;
}

double subject_kl(Subject *subject, Feed feed, const float *exact) {
    float *rounded = subject_run(subject, feed);
    double kl = 0;
    for (int i = 0; i < subject->count * subject->runtime.config.vocab_size; i++)
        kl += expf(exact[i]) * ((double)exact[i] - rounded[i]) / subject->count;
    free(rounded);
    return kl;
}

double assert_kl_bound(Subject *subject, Feed feed, const float *exact) {
    const double kl = subject_kl(subject, feed, exact);
    if (!(kl <= subject->kl_bound))
        fail_msg("%s in chunks of %d: the KL is %g, above %g", subject->folder, feed.chunks[0], kl,
                 subject->kl_bound);
    return kl;
}
