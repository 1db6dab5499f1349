// The flags of `bench`, `bench kernels` and `tune` that are not the engine's.
#include <limits.h>
#include <math.h>

#include "bench/load/trial.h"
#include "server/cli/options.h"

static Status insert(const Flag *flag, double value, SortedNumbers *list, Error *error) {
    int at = 0;
    while (at < list->count && list->values[at] < value)
        at++;
    if (at < list->count && list->values[at] == value)
        return STATUS_OK;
    if (list->count == MAX_LIST)
        return FAIL(error, STATUS_INVALID, "%s has more than %d numbers; give fewer", flag->name,
                    MAX_LIST);
    memmove(&list->values[at + 1], &list->values[at], (list->count++ - at) * sizeof value);
    list->values[at] = value;
    return STATUS_OK;
}

static Status add_count(const Flag *flag, const char *text, void *list, Error *error) {
    int64_t count;
    TRY(flag_parse_whole(flag, text, &count, error));
    return insert(flag, (double)count, list, error);
}

static Status read_positive(const Flag *flag, const char *text, void *member, Error *error) {
    char *end;
    double *number = member;
    *number = strtod(text, &end);
    if (end > text && !*end && *number >= 1e-3)
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID, "%s cannot be '%.100s'; give a number from 0.001 up, or inf",
                flag->name, text);
}

static Status add_rate(const Flag *flag, const char *text, void *list, Error *error) {
    double rate;
    TRY(read_positive(flag, text, &rate, error));
    return insert(flag, rate, list, error);
}

// vLLM's flag also takes bounds on ttft and e2el.
static Status read_goodput(const Flag *flag, const char *text, void *ms, Error *error) {
    if (starts_with(text, "tpot:") &&
        read_positive(flag, text + strlen("tpot:"), ms, error) == STATUS_OK &&
        !isinf(*(double *)ms))
        return STATUS_OK;
    return FAIL(error, STATUS_INVALID,
                "%s cannot be '%.100s'; give the milliseconds of a token, as in %s", flag->name,
                text, flag->preset);
}

#define SPELL_FLAG(help)                                                                           \
    FLAG("--spell", "SECONDS", FLAG_FLOAT, spell_seconds, help, 0, 60, .preset = "0.03")

static const Flag bench[] = {
    FLAG("--dataset-path", "FILE", FLAG_TEXT, bench.suite.dataset_path,
         "a text to cut the prompts from", .otherwise = "random tokens"),
    FLAG("--input-len", "LIST", FLAG_CUSTOM, bench.input_len,
         "tokens in each prompt, such as 512,2048", 1, 1 << 20, .alias = "--random-input-len",
         .read = add_count, .has_commas = true, .preset = "2048"),
    FLAG("--output-len", "N", FLAG_INT, bench.output_len, "tokens in each reply", 1, 1 << 16,
         .alias = "--random-output-len", .preset = "128"),
    FLAG("--concurrency", "LIST", FLAG_CUSTOM, bench.concurrency,
         "requests that are sent together; a list of your own ends the search of --goodput", 1,
         MAX_CONCURRENCY, .read = add_count, .has_commas = true, .preset = "1,8,32",
         GIVEN(bench.has_concurrency)),
    FLAG("--goodput", "tpot:MS", FLAG_CUSTOM, bench.tpot_ms,
         "search for the most streams that keep this time a token", .read = read_goodput,
         .preset = "tpot:100", GIVEN(bench.has_goodput)),
    FLAG("--request-rate", "LIST", FLAG_CUSTOM, bench.request_rate,
         "instead, send requests at random times: so many a second, or inf", .read = add_rate,
         .has_commas = true),
    FLAG("--burstiness", "X", FLAG_CUSTOM, bench.burstiness,
         "of those times: 1 is Poisson, less is burstier, inf is even", .read = read_positive,
         .preset = "1", GIVEN(bench.has_burstiness)),
    FLAG("--num-prompts", "N", FLAG_INT, bench.num_prompts, "requests in each repeat at a rate", 1,
         10000, .preset = "64", GIVEN(bench.has_num_prompts)),
    FLAG("--repeats", "N", FLAG_INT, bench.repeats, "of each load", 1, 1000, .preset = "3"),
    FLAG("--time-limit", "SECONDS", FLAG_FLOAT, bench.suite.time_limit,
         "drop repeats, then loads, to end in time; 0 is no limit", 0, 7 * DAY),
    SPELL_FLAG("for which each peak of arithmetic is timed"),
    FLAG("--seed", "N", FLAG_INT, seed, "of the prompts", 0, INT_MAX,
         .otherwise = "new in each run", GIVEN(has_seed), .differs_in_serve = true),
    FLAG("--sweep", "", FLAG_SWITCH, bench.suite.sweeps,
         "also run the other placements, and one socket"),
    FLAG("--profile", "", FLAG_SWITCH, bench.suite.profiles,
         "split a step by phase, barrier wait and node"),
    FLAG("--rehearse", "", FLAG_SWITCH, bench.rehearse, "project the figures instead of running",
         .otherwise = "on with --topology"),
    FLAG("--no-rehearse", "", FLAG_SWITCH, bench.no_rehearse,
         "run the plan of a --topology on this machine's CPUs"),
    FLAG("--html", "FILE", FLAG_TEXT, bench.html, "also write a page with charts"),
};

static const Flag rivals[] = {
    FLAG("--peer", "COMMAND", FLAG_WORDS, bench.suite.peers,
         "a llama-server's path and arguments, in quotes; repeatable"),
    FLAG("--url", "URL", FLAG_WORDS, bench.suite.urls, "an OpenAI-compatible server; repeatable",
         .alias = "--base-url"),
    FLAG("--api-key", "KEY", FLAG_WORDS, api_keys, "is sent to all of those",
         .variable = "VLLM_API_KEY", .differs_in_serve = true),
    FLAG("--served-model-name", "NAME", FLAG_WORDS, served_model_names, "the model at a URL",
         .otherwise = "the first that it lists", .differs_in_serve = true),
    FLAG("--url-sockets", "N", FLAG_INT, bench.suite.url_sockets,
         "that the server at a URL runs on, for its figures per socket", 1, 1024),
    FLAG("--vocab-size", "N", FLAG_INT, bench.suite.vocab_size, "prompts have ids below this", 1,
         INT_MAX, .otherwise = "MODEL's, or 32000"),
};

static const Flag measure[] = {
    SPELL_FLAG("the least length of one timing"),
    FLAG("--weight-bytes", "N", FLAG_BYTES, weight_bytes, "of random weights for each thread", 1,
         INT64_C(1) << 40, .otherwise = "beyond any cache"),
};

static const Flag tune[] = {
    FLAG("--output", "FILE", FLAG_TEXT, tuning_output, "where the profile goes",
         .otherwise = "where `serve` finds it"),
};

static const Flag kernels[] = {
    FLAG("--formats", "NAME...", FLAG_WORDS, formats, "BF16, F16, FP8, or GGUF types like Q4_K"),
};

const FlagGroup bench_flags = {"Benchmark", bench, COUNT_OF(bench)};
const FlagGroup rival_flags = {"Other engines", rivals, COUNT_OF(rivals)};
const FlagGroup measure_flags = {"Measurement", measure, COUNT_OF(measure)};
const FlagGroup tune_flags = {"Tuning profile", tune, COUNT_OF(tune)};
const FlagGroup kernel_flags = {"Kernels", kernels, COUNT_OF(kernels)};
