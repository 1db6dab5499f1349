// Writes a model's logits for one sequence, for the tests that compare them in Python.
#include <stdio.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "tests/model/feed.h"
#include "tests/numa/machine.h"

enum {
    EXIT_NO_SUCH_TIER = 77
};

static const char usage[] =
    "usage: dump-logits MODEL TOKENS OUT [--dtype float32] [--isa TIER] [--prefill-gemm onednn]\n"
    "                   [--chunk N] [--rows-from I] [--quantization TYPE]\n"
    "                   [--dense-quantization TYPE] [--kv-cache-dtype TYPE]\n"
    "                   [--machine SHAPE] [--placement NAME]\n"
    "TOKENS holds raw int32 ids. OUT gets raw float32 [tokens - I][vocab_size].\n";

static bool parse_flags(int argc, char **argv, EngineOptions *options, Feed *feed,
                        const char **machine) {
    for (int i = 4; i + 1 < argc; i += 2) {
        const char *flag = argv[i], *value = argv[i + 1];
        if (strcmp(flag, "--dtype") == 0)
            options->dtype = value;
        else if (strcmp(flag, "--isa") == 0)
            options->isa = value;
        else if (strcmp(flag, "--prefill-gemm") == 0)
            options->prefill_gemm = value;
        else if (strcmp(flag, "--quantization") == 0)
            options->quantization = value;
        else if (strcmp(flag, "--dense-quantization") == 0)
            options->dense_quantization = value;
        else if (strcmp(flag, "--kv-cache-dtype") == 0)
            options->kv_cache_dtype = value;
        else if (strcmp(flag, "--placement") == 0)
            options->placement = value;
        else if (strcmp(flag, "--machine") == 0)
            *machine = value;
        else if (strcmp(flag, "--chunk") == 0)
            feed->chunks[0] = (int)strtol(value, NULL, 10);
        else if (strcmp(flag, "--rows-from") == 0)
            feed->first_scored = (int)strtol(value, NULL, 10);
        else
            return false;
    }
    return argc >= 4 && argc % 2 == 0 && feed->chunks[0] > 0 && feed->first_scored >= 0;
}

static Status write_logits(Runtime *runtime, const Feed *feed, const char *path, Error *error) {
    for (int i = 0; i < feed->count; i++)
        if (feed->tokens[i] < 0 || feed->tokens[i] >= runtime->config.vocab_size)
            return FAIL(error, STATUS_INVALID, "token %d is out of the vocabulary", i);
    if (feed->first_scored >= feed->count)
        return FAIL(error, STATUS_INVALID, "there is no row to write");
    FILE *out = fopen(path, "wbe");
    if (!out)
        return FAIL(error, STATUS_IO, "cannot create %s", path);

    float *logits = feed_run(runtime, feed);
    const size_t rows = feed->count - feed->first_scored;
    const size_t written = fwrite(logits, runtime->config.vocab_size * sizeof *logits, rows, out);
    free(logits);
    return fclose(out) == 0 && written == rows ? STATUS_OK
                                               : FAIL(error, STATUS_IO, "cannot write %s", path);
}

int main(int argc, char **argv) {
    EngineOptions options = {.model = argv[1], .max_num_seqs = 1};
    Feed feed = {.copies = 1, .chunks = {2048}};
    const char *machine = NULL; // as machine_of takes it
    if (!parse_flags(argc, argv, &options, &feed, &machine)) {
        fputs(usage, stderr);
        return EXIT_FAILURE;
    }
    Error error;
    Tier tier;
    if (options.isa && tier_parse(options.isa, &tier, &error) == STATUS_OK &&
        strcmp(options.isa, "auto") != 0 && tier_choose(tier).tier != tier)
        return EXIT_NO_SUCH_TIER;

    Buffer ids = {0};
    Runtime runtime = {0};
    Status status = file_read(argv[2], 1 << 24, &ids, &error);
    feed.tokens = (const Token *)ids.data;
    feed.count = options.max_model_len = (int)(ids.size / sizeof(Token));
    options.max_num_batched_tokens = MIN(feed.chunks[0], feed.count);
    if (status == STATUS_OK)
        status = runtime_prepare(&runtime, &options, &error);
    if (status == STATUS_OK && machine)
        machine_of(machine, &runtime.settings.topology);
    if (status == STATUS_OK)
        status = runtime_load(&runtime, &options, &error);
    if (status == STATUS_OK)
        status = write_logits(&runtime, &feed, argv[3], &error);
    if (status != STATUS_OK)
        log_error("%s", error.message);
    runtime_close(&runtime);
    buffer_free(&ids);
    return status == STATUS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
