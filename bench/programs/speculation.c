// What a check of drafts costs: as a ratio to a plain step, and to its limit, which is the time of
// its bytes at the bandwidth, or of its arithmetic at the peak if that is longer. The cases take
// turns, so that noise falls on all. With --topology, the steps are rehearsed instead.
#include <stdio.h>

#include "bench/machine/limits.h"
#include "bench/machine/rehearsal.h"
#include "engine/base/clock.h"
#include "engine/base/log.h"
#include "engine/base/median.h"
#include "engine/base/random.h"
#include "engine/flags/engine_flags.h"
#include "engine/model/drafts.h"
#include "engine/runtime/runtime.h"

enum {
    CONTEXT = 128,
    ROUNDS = 15,
    LIMIT_PERIOD = 5, // rounds
    DEPTH = 3,
};

static const int checked_rows[] = {1, 2, 3, 4, 6, 8, 16};

typedef struct {
    const Engine *engine;
    const Replica *replica;
    const ModelConfig *config;
    Random random;
    int pages[CEIL_DIV(CONTEXT + MAX_DRAFTS, PAGE_TOKENS)];
    float *hidden;
    uint64_t *marks;
    Routing routing; // of the last step
} Bench;

static void draw_tokens(Bench *bench, Token *tokens, int count) {
    for (int i = 0; i < count; i++)
        tokens[i] = random_below(&bench->random, bench->config->vocab_size);
}

static void ignore_logits(void *context, int index, const float *logits) {
    (void)context, (void)index, (void)logits;
}

// Random tokens, so that each goes to its own experts. All drafts are accepted, which costs the
// most.
static double time_step(Bench *bench, int position, int rows, int drafts) {
    Token tokens[CONTEXT];
    draw_tokens(bench, tokens, rows);
    for (int i = 0; i < rows && position == 0; i++)
        draft_mark(bench->marks, tokens[i]);
    int scored[1 + MAX_DRAFTS];
    for (int i = 0; i <= drafts; i++)
        scored[i] = rows - 1 - i;
    routing_free(&bench->routing);
    routing_reserve(&bench->routing, bench->config->layer_count, bench->config->ffn.experts);
    bench->routing.steps = 1;
    bench->routing.tokens = rows;
    const Segment segment = {{0, rows}, position, bench->pages, .drafts = drafts};
    const Batch batch = {tokens,
                         rows,
                         &segment,
                         1,
                         scored,
                         1 + drafts,
                         .read_logits = ignore_logits,
                         .routing = &bench->routing};

    const double start = clock_seconds();
    replica_forward(bench->replica, &batch);
    replica_commit(bench->replica, &batch, &(Outcome){drafts, bench->hidden},
                   bench->config->has_mtp ? &batch : NULL);
    return clock_seconds() - start;
}

static double time_draft(Bench *bench) {
    Token tokens[1 + DEPTH];
    draw_tokens(bench, tokens, 1);
    const DraftRequest request = {bench->pages, CONTEXT - 1, .hidden = bench->hidden,
                                  .depth = DEPTH, .tokens = tokens};
    const double start = clock_seconds();
    replica_draft(bench->replica, &(Drafting){&request, 1, bench->marks});
    return (clock_seconds() - start) / DEPTH;
}

// Of the last step, in seconds.
static double least_time(const Bench *bench, int rows, const MachineLimits *limits) {
    double operations[ARITHMETIC_COUNT], bandwidth = 0, arithmetic = 0;
    const double bytes =
        engine_check_work(bench->engine, rows, CONTEXT, &bench->routing, operations);
    for (int i = 0; i < READ_PATTERNS; i++)
        bandwidth = fmax(bandwidth, limits->read[i]);
    for (int kind = 0; kind < ARITHMETIC_COUNT; kind++)
        arithmetic += operations[kind] > 0 ? operations[kind] / limits->peak[kind] : 0;
    return fmax(bytes / bandwidth, arithmetic);
}

static void print_ratio(double *ratios) {
    const double middle = median(ratios, ROUNDS);
    printf("  %.3f (%.3f to %.3f)", middle, ratios[ROUNDS / 4], ratios[ROUNDS - 1 - ROUNDS / 4]);
}

static void report_costs(Bench *bench) {
    enum {
        CASES = COUNT_OF(checked_rows)
    };
    double plain[ROUNDS], drafts[ROUNDS], in_steps[CASES][ROUNDS], of_limit[CASES][ROUNDS];
    MachineLimits limits;
    time_step(bench, 0, CONTEXT, 0);
    for (int round = 0; round < ROUNDS; round++) {
        if (round % LIMIT_PERIOD == 0) {
            pool_leave();
            limits = engine_measure_limits(bench->engine, round, 0.05);
        }
        plain[round] = time_step(bench, CONTEXT, 1, 0);
        drafts[round] = bench->config->has_mtp ? time_draft(bench) / plain[round] : 0;
        for (int i = 0; i < CASES; i++) {
            const double seconds = time_step(bench, CONTEXT, checked_rows[i], checked_rows[i] - 1);
            in_steps[i][round] = seconds / plain[round];
            of_limit[i][round] = seconds / least_time(bench, checked_rows[i], &limits);
        }
    }
    pool_leave();
    printf("A plain step takes %.1f ms. Medians and quartiles, in such steps and in limits:\n",
           1e3 * median(plain, ROUNDS));
    for (int i = 0; i < CASES; i++) {
        printf("checking %-3d", checked_rows[i]);
        print_ratio(in_steps[i]);
        print_ratio(of_limit[i]);
        putchar('\n');
    }
    printf("an MTP draft");
    print_ratio(drafts);
    putchar('\n');
}

// The engine gets no request, so its threads leave the replica to this one.
static Status measure(const EngineOptions *options, Error *error) {
    Engine *engine;
    TRY(engine_open(options, &engine, error));
    const Replica *replica = engine_runtime(engine)->placement->replicas;
    Bench bench = {engine, replica, &replica->model->config, .random = {0}};
    for (size_t i = 0; i < COUNT_OF(bench.pages); i++)
        bench.pages[i] = (int)i;
    bench.hidden = mem_alloc(bench.config->hidden_size, sizeof *bench.hidden);
    bench.marks = mem_alloc(draft_mark_words(bench.config->vocab_size), sizeof(uint64_t));
    const bool has_drafts = bench.config->draft_rows > 0;
    if (has_drafts)
        report_costs(&bench);
    routing_free(&bench.routing);
    free(bench.hidden);
    free(bench.marks);
    engine_close(&engine);
    return has_drafts ? STATUS_OK
                      : FAIL(error, STATUS_INVALID,
                             "there are no drafts; give --speculative-config a method");
}

static Status project(const EngineOptions *options, Error *error) {
    Rehearsal *rehearsal;
    TRY(rehearsal_open(options, &rehearsal, error));
    Projection plain, check;
    Status status = rehearsal_check(rehearsal, 0, CONTEXT, &plain, error);
    if (status == STATUS_OK)
        printf("A plain step is projected to take %.2f ms. In such steps:\n", 1e3 * plain.seconds);
    for (size_t i = 1; i < COUNT_OF(checked_rows) && status == STATUS_OK; i++) {
        status = rehearsal_check(rehearsal, checked_rows[i] - 1, CONTEXT, &check, error);
        if (status == STATUS_OK)
            printf("checking %-3d  %.3f\n", checked_rows[i], check.seconds / plain.seconds);
    }
    rehearsal_close(&rehearsal);
    return status;
}

static Status run(char **arguments, Arena *arena, Error *error) {
    EngineOptions options = {.model = *arguments++,
                             .no_prefix_caching = true,
                             .max_model_len = 2 * CONTEXT,
                             .max_num_batched_tokens = 2 * CONTEXT,
                             .max_num_seqs = 1};
    if (!options.model)
        return FAIL(error, STATUS_INVALID, "usage: bench-speculation MODEL [FLAG VALUE]...");
    for (; *arguments; arguments += 2)
        TRY(engine_flags_set(&options, arguments[0], arguments[1], arena, error));
    return (options.topology ? project : measure)(&options, error);
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error error;
    const Status status = run(argv + MIN(argc, 1), &arena, &error);
    if (status != STATUS_OK)
        log_error("%s", error.message);
    arena_free(&arena);
    return status == STATUS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
