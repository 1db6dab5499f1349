// A tiny fixture, loaded, with what transformers made of it in FP32.
#pragma once

#include "tests/model/feed.h"
#include "tests/unit.h"

// One for each family. The first has every kind of block.
static const char *const fixtures[] = {
    "tiny-moe",   "tiny-dense",     "tiny-llama",      "tiny-granite",
    "tiny-qwen3", "tiny-qwen3-moe", "tiny-qwen3-next",
};

enum {
    FIXTURE_COUNT = COUNT_OF(fixtures),
    SWEPT_COUNT = 3, // to save time, the long sweeps take only the first few
    FORMAT_COUNT = 17,
};

// Qwen3.5 in each of FORMAT_COUNT formats, then their other layouts and other families, and NULL.
extern const char *const quantized_fixtures[];

typedef struct {
    Runtime runtime;
    char *folder;
    Token *tokens;
    int count;
    float *logprobs; // [count][vocab_size]
    // On the mean KL from those: twice that of the same rounding in transformers.
    double kl_bound, int8_kv_kl_bound, q8_0_kl_bound, q4_0_kl_bound;
} Subject;

// `machine` is as machine_of takes it, or NULL for this one.
void subject_open(Subject *subject, const char *fixture, EngineOptions options,
                  const char *machine);
void subject_close(Subject *subject);

// A tensor of the fixture's expected.safetensors, for the caller to free, or NULL if it has none.
void *subject_expected(const Subject *subject, const char *name, int *rows);

static inline Feed in_chunks(int tokens) {
    return (Feed){.copies = 1, .chunks = {tokens}};
}

// Returns the logprobs of every copy. `feed` needs no tokens, and a count of 0 takes them all.
float *subject_run(Subject *subject, Feed feed);

// Every logprob of every copy must be within 1e-3 of `expected`. Returns the worst difference.
double assert_logprobs(Subject *subject, Feed feed, const float *expected);

// The mean KL of a run from `exact`.
double subject_kl(Subject *subject, Feed feed, const float *exact);

// It must be within `kl_bound`. Returns it.
double assert_kl_bound(Subject *subject, Feed feed, const float *exact);
