#include "bench/suite/runner.h"

#include <math.h>

#include "bench/load/local.h"
#include "engine/base/clock.h"
#include "engine/base/interrupt.h"
#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/sizes.h"

// The warm-up starts threads and touches each stream's state. It never takes a long prompt's time.
enum {
    WARM_UP_INPUT = 32,
    WARM_UP_OUTPUT = 4,
    WARM_UP_REPEAT = -1,
};

#define LOAD_FORMAT "%d x %d tokens%s"
#define LOAD_ARGS(load) (load).concurrency, (load).input_len, rate_words(load).text

// A trial for the subject's result `index`. Call trial_free even if this fails.
static Status run_trial(Runner *runner, int index, int repeat, Trial *trial, Error *error) {
    const Benchmark *benchmark = runner->benchmark;
    Load load = runner->subject->results[index].load;
    if (repeat == WARM_UP_REPEAT) {
        load.input_len = MIN(load.input_len, WARM_UP_INPUT);
        load.output_len = MIN(load.output_len, WARM_UP_OUTPUT);
        load.concurrency = load_streams(load);
        load.request_rate = 0;
    }
    AUTO_FREE char *label = repeat == WARM_UP_REPEAT
                                ? mem_format("%s, warming up", runner->subject->name)
                                : mem_format("%s, " LOAD_FORMAT ", %d/%d", runner->subject->name,
                                             LOAD_ARGS(load), repeat + 1, benchmark->repeats);
    *trial = trial_create(load, benchmark->seed, repeat, runner->vocab_size);
    if (runner->dataset)
        dataset_fill(runner->dataset, benchmark, index, repeat, trial);
    trial->label = label;
    trial->deadline = runner->deadline;
    const Status status = runner->engine ? local_run(runner->engine, trial, error)
                                         : remote_run(runner->remote, trial, error);
    trial->label = NULL;
    return status;
}

static bool came_at_once(const Timeline *timeline) {
    return timeline_tokens(timeline) > 1 &&
           timeline->arrivals->time == timeline->arrivals[timeline->arrival_count - 1].time;
}

static void note_oddities(Subject *subject, Load load, const Timeline *timeline) {
    if (timeline->cached_tokens > 0)
        subject_note(subject,
                     LOAD_FORMAT ": it took tokens from a prefix cache. They do not count as "
                                 "prefill, and those repeats give no time to the first token.",
                     LOAD_ARGS(load));
    if (timeline->cached_tokens < 0)
        subject_note(subject, "It does not report cached tokens. The prompts all differ and are "
                              "salted, so there should be none.");
    if (timeline->prompt_tokens >= 0 && timeline->prompt_tokens != load.input_len)
        subject_note(subject, "It counts %d tokens in a prompt of %d.", timeline->prompt_tokens,
                     load.input_len);
    if (came_at_once(timeline))
        subject_note(subject,
                     LOAD_FORMAT ": a reply came all at once, so its decode counts as prefill. "
                                 "Look for a proxy that buffers, or raise --output-len.",
                     LOAD_ARGS(load));
    if (timeline_tokens(timeline) < load.output_len)
        subject_note(subject, LOAD_FORMAT ": some replies were shorter than --output-len.",
                     LOAD_ARGS(load));
}

static void record(Runner *runner, const Trial *trial, Result *result) {
    const Load load = trial->load;
    int64_t cached = 0;
    bool is_streamed = load.output_len > 1;
    for (int i = 0; i < load.concurrency; i++) {
        note_oddities(runner->subject, load, &trial->timelines[i]);
        cached += MAX(trial->timelines[i].cached_tokens, 0);
        is_streamed &= !came_at_once(&trial->timelines[i]);
    }
    for (int i = 0; i < load.concurrency && cached == 0; i++)
        series_add(&result->latencies[STAGE_PREFILL],
                   trial->timelines[i].arrivals->time - trial->start - trial->timelines[i].due);
    const double decode = trial_decode_rate(trial, &result->latencies[STAGE_DECODE]);
    const bool was_asked = result - runner->subject->results < runner->benchmark->load_count;
    if (isnan(decode) && is_streamed && was_asked)
        subject_note(runner->subject,
                     LOAD_FORMAT ": the streams did not all decode together. Raise --output-len, "
                                 "or let the engine run more requests at once.",
                     LOAD_ARGS(load));
    series_add(&result->rates[STAGE_PREFILL], trial_prefill_rate(trial));
    series_add(&result->rates[STAGE_DECODE], decode);
    if (runner->dataset && dataset_overlaps(runner->dataset, runner->benchmark, load))
        subject_note(runner->subject,
                     LOAD_FORMAT ": the text is so short that prompts which are sent together "
                                 "overlap. Give a longer one, or they may route alike.",
                     LOAD_ARGS(load));
    result->cached_tokens += cached;
    result->repeats++;
    if (load.request_rate > 0) { // its times are the rate's, and say little of the engine's speed
        series_add(&result->request_rates, load.concurrency / trial_seconds(trial));
        return;
    }

    result->head_start = trial_head_start(trial);
    const double prefill_end = trial_prefill_end(trial);
    runner->prompt_token_seconds = (prefill_end - trial->start) / load.concurrency / load.input_len;
    runner->step_seconds = (clock_seconds() - prefill_end) / load.output_len;
}

// It takes prefill to keep its last rate, and a step its last time.
static double estimate_seconds(const Runner *runner, Load load) {
    if (load.request_rate > 0)
        return load.concurrency / load.request_rate;
    return runner->prompt_token_seconds * load.concurrency * load.input_len +
           runner->step_seconds * load.output_len;
}

bool runner_may_probe(const Runner *runner, int index) {
    const double needed = estimate_seconds(runner, runner->subject->results[index].load);
    return needed < runner->deadline - clock_seconds() && !interrupt_pending();
}

// A first repeat runs if it fits. Further ones leave time for the first of each later load, and for
// the search.
static bool may_repeat(const Runner *runner, int index) {
    const Benchmark *benchmark = runner->benchmark;
    if (runner->is_searching || runner->subject->results[index].repeats == 0)
        return runner_may_probe(runner, index);
    const double left = runner->deadline - clock_seconds();
    double needed = estimate_seconds(runner, benchmark->loads[index]) + runner->search_seconds;
    for (int later = index + 1; later < benchmark->load_count; later++) {
        const double seconds = estimate_seconds(runner, benchmark->loads[later]);
        needed += seconds < left ? seconds : 0;
    }
    return needed < left && !interrupt_pending();
}

bool runner_has_time(const Runner *runner, int concurrency) {
    for (int i = 0; i < runner->benchmark->load_count; i++)
        if (runner->benchmark->loads[i].concurrency == concurrency && may_repeat(runner, i))
            return true;
    return false;
}

static void log_repeat(const Runner *runner, const Result *result, double seconds) {
    AUTO(buffer_free) Buffer line = {0};
    buffer_printf(&line, "%s, " LOAD_FORMAT ": repeat %d of %d took %.1f s", runner->subject->name,
                  LOAD_ARGS(result->load), result->repeats, runner->benchmark->repeats, seconds);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        const Series *rates = &result->rates[stage];
        if (rates->count == (size_t)result->repeats)
            buffer_printf(&line, ", %s %.1f tok/s", stage_name(stage),
                          rates->values[rates->count - 1]);
    }
    log_info("%s", line.data);
}

// The limits are measured right after each repeat, so that a noisy machine slows both alike.
static Status repeat_load(Runner *runner, int index, int repeats, Error *error) {
    Result *result = &runner->subject->results[index];
    while (result->repeats < repeats && may_repeat(runner, index)) {
        Trial trial;
        const Status status = run_trial(runner, index, result->repeats, &trial, error);
        const bool counts = status == STATUS_OK && !trial.is_cut;
        if (counts)
            record(runner, &trial, result);
        trial_free(&trial);
        if (!counts)
            return status;
        log_repeat(runner, result, clock_seconds() - trial.start);
        if (runner->engine) {
            const MachineLimits limits = engine_measure_limits(
                runner->engine, runner->limit_rounds++, runner->spell_seconds);
            limits_add(&result->limits, &limits);
            limits_add(&runner->subject->limits, &limits);
        }
    }
    return STATUS_OK;
}

static Status measure_own_load(Runner *runner, int index, int repeats, Error *error) {
    Engine *engine = runner->engine;
    Result *result = &runner->subject->results[index];
    const Load load = result->load;
    engine_prefill_operations(engine, load.concurrency, load.input_len, result->prefill_operations);
    if (runner->profiles) {
        if (!result->profile)
            result->profile = mem_alloc(1, sizeof *result->profile);
        engine_take_profile(engine, result->profile); // drops the steps so far
    }
    EngineRouting earlier = {0};
    engine_take_routing(engine, &earlier);
    routing_free(&earlier.prefill);
    routing_free(&earlier.decode);
    const uint64_t preemptions = engine_stats(engine).preemptions;
    const Status status = repeat_load(runner, index, repeats, error);
    if (runner->profiles)
        engine_take_profile(engine, result->profile);
    engine_take_routing(engine, &result->routing);
    // With drafts a step's bytes serve several tokens, and under a rate its streams vary.
    if (engine_info(engine)->most_drafts == 0 && load.request_rate == 0)
        result->decode_bytes =
            engine_decode_bytes(engine, load.concurrency, load.input_len + load.output_len / 2.0,
                                &result->routing.decode);
    if (engine_stats(engine).preemptions > preemptions)
        subject_note(runner->subject,
                     LOAD_FORMAT ": the KV cache was too small, so prompts were computed again. "
                                 "Raise --kv-cache-memory-bytes.",
                     LOAD_ARGS(load));
    return status;
}

static Status measure_load(Runner *runner, int index, int repeats, Error *error) {
    return (runner->engine ? measure_own_load : repeat_load)(runner, index, repeats, error);
}

static Status warm_up(Runner *runner, int index, Error *error) {
    AUTO(trial_free) Trial trial;
    return run_trial(runner, index, WARM_UP_REPEAT, &trial, error);
}

Status runner_probe(Runner *runner, int index, int repeats, Error *error) {
    runner->is_searching = true;
    if (!runner_may_probe(runner, index))
        return STATUS_OK;
    TRY(warm_up(runner, index, error));
    return measure_load(runner, index, repeats, error);
}

Status runner_measure(Runner *runner, int concurrency, Error *error) {
    const Benchmark *benchmark = runner->benchmark;
    if (!runner_has_time(runner, concurrency))
        return STATUS_OK;
    int first = 0;
    while (benchmark->loads[first].concurrency != concurrency)
        first++;
    TRY(warm_up(runner, first, error));
    for (int i = 0; i < benchmark->load_count; i++)
        if (benchmark->loads[i].concurrency == concurrency)
            TRY(measure_load(runner, i, benchmark->repeats, error));
    return STATUS_OK;
}

void runner_note_omissions(const Runner *runner) {
    for (int i = 0; i < runner->benchmark->load_count; i++) {
        const Result *result = &runner->subject->results[i];
        if (result->repeats < runner->benchmark->repeats)
            subject_note(runner->subject, LOAD_FORMAT ": %d of %d repeats ran, because of %s.",
                         LOAD_ARGS(result->load), result->repeats, runner->benchmark->repeats,
                         cause_of_haste());
    }
}
