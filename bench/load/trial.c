#include "bench/load/trial.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "bench/load/arrivals.h"
#include "engine/base/clock.h"
#include "engine/base/interrupt.h"
#include "engine/base/memory.h"
#include "engine/base/random.h"
#include "engine/base/sizes.h"

#define CLEAR_LINE "\r\033[K"

enum {
    POLL_MS = 200
};

RateWords rate_words(Load load) {
    RateWords words = {""};
    if (load.request_rate > 0)
        snprintf(words.text, sizeof words.text, " at %g/s", load.request_rate);
    return words;
}

static void set_times(Trial *trial, Random *random) {
    const Load load = trial->load;
    AUTO_FREE double *times = mem_alloc(load.concurrency, sizeof *times);
    arrivals_draw(random, load.request_rate, load.burstiness, load.concurrency, times);
    for (int i = 0; i < load.concurrency; i++)
        trial->timelines[i].due = times[i];
}

Trial trial_create(Load load, int seed, int repeat, int vocab_size) {
    Random random = {0};
    const int ingredients[] = {seed, repeat, load.input_len, load.concurrency};
    for (size_t i = 0; i < COUNT_OF(ingredients); i++)
        random.state = random_bits(&random) ^ (uint64_t)ingredients[i];
    random.state ^= (uint64_t)(1e6 * fmin(load.request_rate, 1e12));

    const int id_limit = vocab_size - vocab_size / 10; // special tokens come last, as a rule
    Trial trial = {.load = load, .timelines = mem_alloc(load.concurrency, sizeof(Timeline))};
    for (int i = 0; i < load.concurrency; i++) {
        Token *prompt = mem_alloc(load.input_len, sizeof *prompt);
        for (int at = 0; at < load.input_len; at++)
            prompt[at] = random_below(&random, id_limit);
        trial.timelines[i] = (Timeline){prompt, random_below(&random, INT_MAX), .prompt_tokens = -1,
                                        .cached_tokens = -1};
    }
    if (load.request_rate > 0)
        set_times(&trial, &random);
    return trial;
}

void trial_free(Trial *trial) {
    if (trial->last_shown > 0)
        fputs(CLEAR_LINE, stderr);
    for (int i = 0; i < trial->load.concurrency; i++) {
        free(trial->timelines[i].prompt);
        free(trial->timelines[i].arrivals);
    }
    free(trial->timelines);
}

void timeline_add(Timeline *timeline, Arrival arrival) {
    ARRAY_PUSH(timeline->arrivals, timeline->arrival_count, timeline->arrival_capacity, arrival);
}

double timeline_tokens(const Timeline *timeline) {
    return timeline->arrival_count > 0 ? timeline->arrivals[timeline->arrival_count - 1].tokens : 0;
}

static void show_progress(Trial *trial, double now) {
    int prompts = 0;
    double tokens = 0;
    for (int i = 0; i < trial->load.concurrency; i++) {
        prompts += trial->timelines[i].arrival_count > 0;
        tokens += timeline_tokens(&trial->timelines[i]);
    }
    fprintf(stderr, CLEAR_LINE "%.44s: %d read, %.0f%% written, %.0f s", trial->label, prompts,
            100 * tokens / trial->load.concurrency / trial->load.output_len, now - trial->start);
    trial->last_shown = now;
}

bool trial_goes_on(Trial *trial) {
    const double now = clock_seconds();
    if (now > trial->last_shown + 0.5 && isatty(STDERR_FILENO))
        show_progress(trial, now);
    trial->is_cut = interrupt_pending() || now > trial->deadline;
    return !trial->is_cut;
}

double trial_until_due(const Trial *trial, int request) {
    return request < trial->load.concurrency
               ? trial->start + trial->timelines[request].due - clock_seconds()
               : INFINITY;
}

int trial_wait_ms(const Trial *trial, int request) {
    return (int)fmax(0, fmin(POLL_MS, ceil(1e3 * trial_until_due(trial, request))));
}

double trial_seconds(const Trial *trial) {
    double end = trial->start;
    for (const Timeline *t = trial->timelines; t < trial->timelines + trial->load.concurrency; t++)
        end = fmax(end, t->arrivals[t->arrival_count - 1].time);
    return end - trial->start;
}

double trial_prefill_end(const Trial *trial) {
    double end = trial->start;
    for (int i = 0; i < trial->load.concurrency; i++)
        end = fmax(end, trial->timelines[i].arrivals->time);
    return end;
}

double trial_prefill_rate(const Trial *trial) {
    const int sent = trial->load.input_len;
    double computed = 0;
    for (int i = 0; i < trial->load.concurrency; i++) {
        const Timeline *timeline = &trial->timelines[i];
        const int taken = timeline->prompt_tokens < 0 ? sent : MIN(timeline->prompt_tokens, sent);
        computed += fmax(0, taken - fmax(0, timeline->cached_tokens));
    }
    return computed / (trial->load.request_rate > 0 ? trial_seconds(trial)
                                                    : trial_prefill_end(trial) - trial->start);
}

// The arrivals from `begin` to `end`. Of several that came at once, it starts with the last.
static Range arrivals_between(const Timeline *timeline, double begin, double end) {
    const Arrival *arrivals = timeline->arrivals;
    Range range = {0, (int)timeline->arrival_count};
    while (range.end > 0 && arrivals[range.end - 1].time > end)
        range.end--;
    while (range_size(range) > 1 && (arrivals[range.begin].time < begin ||
                                     arrivals[range.begin].time == arrivals[range.begin + 1].time))
        range.begin++;
    return range;
}

static double first_end(const Trial *trial) {
    double end = INFINITY;
    for (const Timeline *t = trial->timelines; t < trial->timelines + trial->load.concurrency; t++)
        end = fmin(end, t->arrivals[t->arrival_count - 1].time);
    return end;
}

double trial_head_start(const Trial *trial) {
    const Timeline *first = trial->timelines;
    const double end = first_end(trial);
    double last_start = trial->start;
    int started = 0;
    for (const Timeline *t = first; t < trial->timelines + trial->load.concurrency; t++) {
        if (t->arrivals->time > end)
            continue;
        first = t->arrivals->time < first->arrivals->time ? t : first;
        last_start = fmax(last_start, t->arrivals->time);
        started++;
    }
    if (started == 1)
        return trial->load.concurrency > 1 ? timeline_tokens(first) : 0;
    const Range early = arrivals_between(first, trial->start, last_start);
    return first->arrivals[early.end - 1].tokens / (started - 1);
}

static double output_rate(const Trial *trial, Series *gaps) {
    double tokens = 0;
    for (const Timeline *t = trial->timelines; t < trial->timelines + trial->load.concurrency;
         t++) {
        tokens += timeline_tokens(t);
        for (size_t i = 1; i < t->arrival_count; i++)
            series_add(gaps, t->arrivals[i].time - t->arrivals[i - 1].time);
    }
    return tokens / trial_seconds(trial);
}

// Each request is timed between two of its own tokens. To count all tokens between the window's
// ends would be off by up to a step, since the tokens of one step do not come at one time.
double trial_decode_rate(const Trial *trial, Series *gaps) {
    if (trial->load.request_rate > 0)
        return output_rate(trial, gaps);
    const Timeline *const timelines = trial->timelines;
    const int count = trial->load.concurrency;
    const double begin = trial_prefill_end(trial), end = first_end(trial);
    double rate = 0;
    for (int i = 0; i < count; i++)
        if (range_size(arrivals_between(&timelines[i], begin, end)) < 2)
            return NAN;

    for (int i = 0; i < count; i++) {
        const Range range = arrivals_between(&timelines[i], begin, end);
        const Arrival *first = &timelines[i].arrivals[range.begin];
        const Arrival *last = &timelines[i].arrivals[range.end - 1];
        rate += (last->tokens - first->tokens) / (last->time - first->time);
        for (const Arrival *arrival = first; arrival < last; arrival++)
            series_add(gaps, arrival[1].time - arrival->time);
    }
    return rate;
}
