// What speculation costs, as ratios to a plain step, and what it loses when no draft is right. The
// cases take turns, so that noise falls on all.
#include <stdio.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/median.h"
#include "engine/base/random.h"
#include "engine/flags/engine_flags.h"
#include "engine/generate/generator.h"
#include "engine/model/drafts.h"

enum {
    CONTEXT = 128,
    ROUNDS = 21,
    MOST_CHECKED = 5,
    DEPTH = 3,
    REPLY_ROUNDS = 31, // for one reply at a time; batches take longer, and get fewer
    REPLY_TOKENS = 9,  // short, since the machine's speed drifts
};

typedef struct {
    Runtime runtime;
    Random random;
    int pages[CEIL_DIV(CONTEXT + MOST_CHECKED, PAGE_TOKENS)];
    float *hidden;
    uint64_t *marks;
} Bench;

static void draw_tokens(Bench *bench, Token *tokens, int count) {
    for (int i = 0; i < count; i++)
        tokens[i] = random_below(&bench->random, bench->runtime.config.vocab_size);
}

static void ignore_logits(void *context, int index, const float *logits) {
    (void)context, (void)index, (void)logits;
}

// Random tokens, so that each goes to its own experts. All drafts are accepted, which costs the
// most.
static double time_step(Bench *bench, int position, int rows, int drafts, bool feeds_head) {
    const Replica *replica = bench->runtime.placement->replicas;
    Token tokens[CONTEXT];
    draw_tokens(bench, tokens, rows);
    for (int i = 0; i < rows && position == 0; i++)
        draft_mark(bench->marks, tokens[i]);
    int scored[MOST_CHECKED];
    for (int i = 0; i <= drafts; i++)
        scored[i] = rows - 1 - i;
    const Segment segment = {{0, rows}, position, bench->pages, .drafts = drafts};
    const Batch batch = {
        tokens, rows, &segment, 1, scored, 1 + drafts, .read_logits = ignore_logits};

    const double start = clock_seconds();
    replica_forward(replica, &batch);
    replica_commit(replica, &batch, &(Outcome){drafts, bench->hidden}, feeds_head ? &batch : NULL);
    return clock_seconds() - start;
}

static double time_draft(Bench *bench) {
    Token tokens[1 + DEPTH];
    draw_tokens(bench, tokens, 1);
    const DraftRequest request = {bench->pages, CONTEXT - 1, .hidden = bench->hidden,
                                  .depth = DEPTH, .tokens = tokens};
    const double start = clock_seconds();
    replica_draft(bench->runtime.placement->replicas, &(Drafting){&request, 1, bench->marks});
    return (clock_seconds() - start) / DEPTH;
}

static void report_ratio(const char *name, double *ratios, int count) {
    const double middle = median(ratios, count);
    printf("%-26s %.3f (%.3f to %.3f)\n", name, middle, ratios[count / 4],
           ratios[count - 1 - count / 4]);
}

static void report_costs(Bench *bench) {
    const bool has_head = bench->runtime.config.has_mtp;
    double plain[ROUNDS], checks[MOST_CHECKED][ROUNDS], drafts[ROUNDS];
    time_step(bench, 0, CONTEXT, 0, has_head);
    for (int round = 0; round < ROUNDS; round++) {
        plain[round] = time_step(bench, CONTEXT, 1, 0, false);
        drafts[round] = has_head ? time_draft(bench) / plain[round] : 0;
        for (int i = 0; i < MOST_CHECKED; i++)
            checks[i][round] = time_step(bench, CONTEXT, 1 + i, i, has_head) / plain[round];
    }
    pool_leave();
    printf("A plain step takes %.1f ms. Medians and quartiles, in such steps:\n",
           1e3 * median(plain, ROUNDS));
    for (int i = 0; i < MOST_CHECKED; i++) {
        char name[32];
        snprintf(name, sizeof name, "checking %d", 1 + i);
        report_ratio(name, checks[i], ROUNDS);
    }
    report_ratio("a draft", drafts, ROUNDS);
}

// From the first token to the last, of `count` sampled replies.
static double time_replies(Bench *bench, Generator *generator, int count) {
    Runtime *runtime = &bench->runtime;
    const int vocab_size = runtime->config.vocab_size;
    const EngineInfo info = {vocab_size, vocab_size, CONTEXT, .max_new_tokens = CONTEXT};
    Job **jobs = mem_alloc(count, sizeof(Job *));
    for (int i = 0; i < count; i++) {
        Token prompt;
        draw_tokens(bench, &prompt, 1);
        const Request request = {&prompt, 1, .max_tokens = REPLY_TOKENS, .ignore_eos = true,
                                 .sampling = {1, 20, 1, .repetition_penalty = 1}};
        jobs[i] = job_create(&request, &info, &runtime->generation);
    }
    for (int i = 0; i < count; i++)
        generator_submit(generator, jobs[i]);

    double first = INFINITY, last = 0;
    for (int i = 0; i < count; i++) {
        for (Report report = {0}; report.finish == FINISH_NONE;) {
            if (!generator_next_report(generator, jobs[i], 1000, &report))
                continue;
            first = fmin(first, report.time);
            last = fmax(last, report.time);
        }
        generator_release(generator, jobs[i]);
    }
    free((void *)jobs);
    return last - first;
}

// Two generators take turns on the replica, one with speculation and one without.
static Status report_rejections(Bench *bench, int count, Generator *generators[2], Error *error) {
    Runtime *runtime = &bench->runtime;
    GeneratorOptions options = {runtime->config.vocab_size, .turn_start = -1};
    TRY(generator_start(runtime, 0, options, &generators[0], error));
    options.speculation = runtime->speculation;
    TRY(generator_start(runtime, 0, options, &generators[1], error));

    double ratios[REPLY_ROUNDS];
    const int rounds = MAX(11, (int)(REPLY_ROUNDS / sqrt(count))) | 1;
    for (int round = 0; round < rounds; round++) {
        double seconds[2];
        for (int turn = round; turn < round + 2; turn++)
            seconds[turn % 2] = time_replies(bench, generators[turn % 2], count);
        ratios[round] = seconds[0] / seconds[1];
    }
    EngineStats stats = {0};
    generator_add_stats(generators[1], &stats);
    char name[64];
    snprintf(name, sizeof name, "%d at once; %d of %d right", count, (int)stats.drafts.accepted[0],
             (int)stats.drafts.drafts);
    report_ratio(name, ratios, rounds);
    return STATUS_OK;
}

// MODEL, and then pairs of a flag and its value.
static Status load(char **arguments, EngineOptions *options, Arena *arena, Runtime *runtime,
                   Error *error) {
    if (!(options->model = *arguments++))
        return FAIL(error, STATUS_INVALID, "usage: bench-speculation MODEL [FLAG VALUE]...");
    TRY(engine_flags_set(options, "--speculative-config", "{\"method\": \"mtp\"}", arena, error));
    for (; *arguments; arguments += 2)
        TRY(engine_flags_set(options, arguments[0], arguments[1], arena, error));
    TRY(runtime_prepare(runtime, options, error));
    if (runtime->speculation.method == DRAFT_NONE)
        return FAIL(error, STATUS_INVALID, "--speculative-config has no method; give one");
    return runtime_load(runtime, options, error);
}

int main(int argc, char **argv) {
    EngineOptions options = {.no_prefix_caching = true,
                             .max_model_len = 2 * CONTEXT,
                             .max_num_batched_tokens = 2 * CONTEXT,
                             .max_num_seqs = 16};
    Bench bench = {0};
    Arena arena = {0};
    Error error;
    const bool runs =
        load(argv + MIN(argc, 1), &options, &arena, &bench.runtime, &error) == STATUS_OK;
    if (!runs)
        log_error("%s", error.message);
    if (runs) {
        for (size_t i = 0; i < COUNT_OF(bench.pages); i++)
            bench.pages[i] = (int)i;
        bench.hidden = mem_alloc(bench.runtime.config.hidden_size, sizeof *bench.hidden);
        bench.marks =
            mem_alloc(draft_mark_words(bench.runtime.config.vocab_size), sizeof(uint64_t));
        report_costs(&bench);
        printf("Speed with speculation, as a share of that without:\n");
        for (int count = 1; count <= options.max_num_seqs; count *= 4) {
            Generator *generators[2] = {0};
            if (report_rejections(&bench, count, generators, &error) != STATUS_OK)
                log_error("%s", error.message);
            generator_stop(&generators[0]);
            generator_stop(&generators[1]);
        }
    }
    free(bench.hidden);
    free(bench.marks);
    runtime_close(&bench.runtime);
    arena_free(&arena);
    return runs ? EXIT_SUCCESS : EXIT_FAILURE;
}
