#include "bench/suite/rehearse.h"

#include <math.h>

#include "bench/suite/headline.h"
#include "bench/suite/sweep.h"
#include "engine/base/clock.h"
#include "engine/base/interrupt.h"
#include "engine/base/log.h"
#include "engine/base/sizes.h"

// One placement's turn.
typedef struct {
    Subject *subject;
    Rehearsal *rehearsal;
    double deadline;
} Turn;

static bool has_time(const Turn *turn) {
    return clock_seconds() < turn->deadline && !interrupt_pending();
}

// The streams of the replica that has the most. The load takes as long as that one does.
static int replica_streams(const Turn *turn, Load load) {
    return CEIL_DIV(load.concurrency, turn->subject->facts.replicas);
}

static void keep(const Turn *turn, Result *result, Stage stage, const Projection *projection,
                 double rate) {
    result->projections[stage] = mem_copy(projection, 1, sizeof *projection);
    series_add(&result->rates[stage], rate);
    log_info("%s, %d x %d tokens: projected %s %.1f tok/s", turn->subject->name,
             result->load.concurrency, result->load.input_len, stage_name(stage), rate);
}

// A replica reads its prompts one after another, so each length is rehearsed once.
static Status project_prefill(const Turn *turn, Result *result, Error *error) {
    const Load load = result->load;
    const Result *same = turn->subject->results;
    while (same->load.input_len != load.input_len)
        same++;
    Projection prompt;
    if (same->projections[STAGE_PREFILL])
        prompt = *same->projections[STAGE_PREFILL];
    else
        TRY(rehearsal_prefill(turn->rehearsal, load.input_len, &prompt, error));
    keep(turn, result, STAGE_PREFILL, &prompt,
         (double)load.concurrency * load.input_len /
             (replica_streams(turn, load) * prompt.seconds));
    return STATUS_OK;
}

static Status project_decode(const Turn *turn, Result *result, Error *error) {
    const Load load = result->load;
    Projection step;
    TRY(rehearsal_decode(turn->rehearsal, replica_streams(turn, load),
                         load.input_len + load.output_len / 2, &step, error));
    keep(turn, result, STAGE_DECODE, &step, load.concurrency / step.seconds);
    return STATUS_OK;
}

static Status project_load(const Turn *turn, int max_num_seqs, Result *result, Error *error) {
    TRY(project_prefill(turn, result, error));
    if (max_num_seqs > 0 && replica_streams(turn, result->load) > max_num_seqs)
        return FAIL(error, STATUS_INVALID, "--max-num-seqs lets fewer decode together");
    return result->load.output_len > 1 ? project_decode(turn, result, error) : STATUS_OK;
}

static Status probe(void *context, int index, int repeats, Error *error) {
    const Turn *turn = context;
    Result *result = &turn->subject->results[index];
    if (!has_time(turn))
        return STATUS_OK;
    TRY(project_decode(turn, result, error));
    result->repeats = repeats;
    return STATUS_OK;
}

// A load that the machine could not hold is a finding, and no failure. Closes the rehearsal.
static void take_turn(const Suite *suite, const Benchmark *benchmark, Turn *turn) {
    const EngineOptions *given = &suite->engine;
    Subject *subject = turn->subject;
    for (Result *r = subject->results; r < subject->results + benchmark->load_count; r++) {
        Error error;
        if (!has_time(turn))
            subject_note(subject, "%d x %d tokens: it was not rehearsed, because of %s.",
                         r->load.concurrency, r->load.input_len, cause_of_haste());
        else if (project_load(turn, given->max_num_seqs, r, &error) == STATUS_OK)
            r->repeats = 1;
        else
            result_refuse(subject, r, &error);
    }
    const Prober prober = {probe, turn, most_streams(given, subject->facts.replicas),
                           given->max_model_len};
    headline_search(benchmark, subject, &prober);
    rehearsal_close(&turn->rehearsal);
}

static Status open_turn(const EngineOptions *options, Turn *turn, Error *error) {
    TRY(rehearsal_open(options, &turn->rehearsal, error));
    turn->subject->facts = rehearsal_facts(turn->rehearsal);
    return STATUS_OK;
}

// Each of the turns that are left gets an equal part of the time.
static double next_deadline(double end, int turns) {
    const double now = clock_seconds();
    return now + (end - now) / turns;
}

Status rehearse_suite(const Suite *suite, Benchmark *benchmark, Error *error) {
    const double start = clock_seconds();
    const double end = suite->time_limit > 0 ? start + suite->time_limit : INFINITY;
    const EngineOptions sized = suite_size_engine(suite, benchmark);
    TRY(suite_check_context(benchmark, sized.max_model_len, error));
    Turn first = {.subject = benchmark_add(benchmark, mem_format("tessera"), mem_format("%s", ""))};
    TRY(open_turn(&sized, &first, error));
    benchmark->repeats = 1;
    benchmark->assumptions = mem_format("%s", rehearsal_assumptions(first.rehearsal));
    Variant variants[MAX_VARIANTS];
    const int count = suite->sweeps ? sweep_plan(first.subject, variants) : 0;
    suite_defer_signals();
    first.deadline = next_deadline(end, 1 + count);
    take_turn(suite, benchmark, &first);

    for (int i = 0; i < count; i++) {
        EngineOptions options = sized;
        Turn turn = {sweep_add(benchmark, variants[i], &options),
                     .deadline = next_deadline(end, count - i)};
        Error cause;
        if (!has_time(&turn))
            subject_note(turn.subject, "It was not rehearsed, because of %s.", cause_of_haste());
        else if (open_turn(&options, &turn, &cause) == STATUS_OK)
            take_turn(suite, benchmark, &turn);
        else
            subject_note(turn.subject, "It cannot run: %s.", cause.message);
    }
    benchmark->seconds = clock_seconds() - start;
    return STATUS_OK;
}
