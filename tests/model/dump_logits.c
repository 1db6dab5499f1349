// Writes a model's logits for one sequence, for the tests that compare them in Python.
#include <stdio.h>

#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/flags/engine_flags.h"
#include "tests/model/feed.h"
#include "tests/numa/machine.h"

enum {
    EXIT_NO_SUCH_TIER = 77
};

static const char usage[] =
    "usage: dump-logits MODEL TOKENS OUT [--chunk N] [--rows-from I] [--machine SHAPE]\n"
    "                   [FLAG VALUE]..., of the model and its placement\n"
    "TOKENS holds raw int32 ids. OUT gets raw float32 [tokens - I][vocab_size].\n";

static bool parse_flags(int argc, char **argv, EngineOptions *options, Feed *feed,
                        const char **machine) {
    static Arena arena;
    for (int i = 4; i + 1 < argc; i += 2) {
        const char *flag = argv[i], *value = argv[i + 1];
        if (strcmp(flag, "--machine") == 0)
            *machine = value;
        else if (strcmp(flag, "--chunk") == 0)
            feed->chunks[0] = (int)strtol(value, NULL, 10);
        else if (strcmp(flag, "--rows-from") == 0)
            feed->first_scored = (int)strtol(value, NULL, 10);
        else if (engine_flags_set(options, flag, value, &arena, &(Error){{0}}) != STATUS_OK)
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
    if (options.isa && !tier_can_run(options.isa))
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
