#include "bench/suite/headline.h"

#include <math.h>

#include "bench/suite/search.h"
#include "engine/base/sizes.h"

enum {
    MAX_PROBES = 48 // for one length. A smooth curve takes about four, and a cliff about ten
};

// A subject's results for one length, as the search sees them.
typedef struct {
    Probe probes[MAX_PROBES];
    int results[MAX_PROBES]; // the index of each
    int count;
} Curve;

int headline_count(const Benchmark *benchmark) {
    const Load *loads = benchmark->loads;
    if (loads->request_rate > 0 || loads->output_len == 1)
        return 0;
    int count = 1;
    while (count < benchmark->load_count && loads[count].concurrency == loads->concurrency)
        count++;
    return count;
}

// The first stream decodes while the others' prompts are read. Among many it would end before the
// last begins, so the search lengthens the replies, by at most a prompt.
static int longest_reply(const Benchmark *benchmark, const Subject *subject, int input_len) {
    const int longest = benchmark->loads->output_len + input_len;
    return subject->longest_context > 0 ? MIN(longest, subject->longest_context - input_len)
                                        : longest;
}

// The share of its reply that the first stream would have written when the last begins.
static double share_written(double head_start, Load load) {
    return head_start * (load.concurrency - 1) / load.output_len;
}

static Load choose_load(const Benchmark *benchmark, const Subject *subject, int input_len,
                        int streams) {
    const Result *guide = NULL;
    for (const Result *r = subject->results; r < subject->results + subject->result_count; r++)
        if (r->load.input_len == input_len && r->repeats > 0 &&
            (!guide || r->load.concurrency >= guide->load.concurrency ||
             r->load.concurrency == streams))
            guide = r;
    Load load = {input_len, benchmark->loads->output_len, .concurrency = streams};
    if (guide && share_written(guide->head_start, load) > 0.5)
        load.output_len = (int)fmin(load.output_len + 1.5 * guide->head_start * (streams - 1),
                                    longest_reply(benchmark, subject, input_len));
    return load;
}

// A load says nothing if it has not run, or if longer replies would give it a figure.
static bool is_telling(const Benchmark *benchmark, const Subject *subject, const Result *result) {
    const Load load = result->load;
    if (result->cannot_run || result->rates[STAGE_DECODE].count > 0)
        return true;
    return result->repeats > 0 &&
           (!benchmark->searches || share_written(result->head_start, load) < 0.8 ||
            load.output_len >= longest_reply(benchmark, subject, load.input_len));
}

static Search search_of(const Benchmark *benchmark, const Subject *subject, int input_len,
                        Curve *curve) {
    curve->count = 0;
    for (int i = 0; i < subject->result_count && curve->count < MAX_PROBES; i++) {
        const Result *result = &subject->results[i];
        if (result->load.input_len != input_len || !is_telling(benchmark, subject, result))
            continue;
        const double seconds = result_token_seconds(result);
        curve->results[curve->count] = i;
        curve->probes[curve->count++] =
            (Probe){result->load.concurrency, isnan(seconds) ? INFINITY : seconds};
    }
    return (Search){benchmark->token_bound, subject->most_streams, curve->probes, curve->count};
}

Headline headline_of(const Benchmark *benchmark, const Subject *subject, int input_len) {
    Curve curve;
    const Search search = search_of(benchmark, subject, input_len, &curve);
    const Bracket bracket = search_bracket(&search);
    Headline headline = {
        .kept = bracket.kept >= 0 ? &subject->results[curve.results[bracket.kept]] : NULL,
        .missed = bracket.missed >= 0 ? &subject->results[curve.results[bracket.missed]] : NULL,
    };
    if (!benchmark->searches)
        headline.limit = LIMIT_LOADS;
    else if (subject->most_streams == 0 || search_next(&search) > 0)
        headline.limit = LIMIT_UNFINISHED;
    else if (headline.kept && headline.kept->load.concurrency >= subject->most_streams)
        headline.limit = LIMIT_CAP;
    else
        headline.limit =
            isfinite(curve.probes[bracket.missed].seconds) ? LIMIT_LATENCY : LIMIT_CAPACITY;
    return headline;
}

double headline_rate(Headline headline) {
    return headline.kept ? series_median(&headline.kept->rates[STAGE_DECODE]) : NAN;
}

// Returns false if the time is up.
static bool probe(Subject *subject, const Prober *prober, int index, int repeats) {
    Result *result = &subject->results[index];
    Error error;
    if (prober->measure(prober->context, index, repeats, &error) != STATUS_OK)
        result_refuse(subject, result, &error);
    return result->cannot_run || result->repeats == repeats;
}

// Each load gets one repeat, and the answer gets the rest. If it then misses, the search goes on.
static void search_length(const Benchmark *benchmark, Subject *subject, const Prober *prober,
                          int input_len) {
    bool has_time = true;
    for (int turn = 0; turn < MAX_PROBES / 2 && has_time; turn++) {
        Curve curve;
        const Search search = search_of(benchmark, subject, input_len, &curve);
        const int streams = search_next(&search), kept = search_bracket(&search).kept;
        if (streams > 0) {
            const Load load = choose_load(benchmark, subject, input_len, streams);
            has_time = probe(subject, prober, subject_add_result(subject, load), 1);
            if (!has_time)
                subject_note(subject, "The search ended before %d x %d tokens, because of %s.",
                             streams, input_len, cause_of_haste());
            continue;
        }
        const Result *answer = kept >= 0 ? &subject->results[curve.results[kept]] : NULL;
        if (!answer || answer->repeats == benchmark->repeats)
            return;
        has_time = probe(subject, prober, curve.results[kept], benchmark->repeats);
    }
}

void headline_search(const Benchmark *benchmark, Subject *subject, const Prober *prober) {
    if (!benchmark->searches)
        return;
    subject->most_streams = prober->most_streams;
    subject->longest_context = prober->longest_context;
    for (int i = 0; i < headline_count(benchmark); i++)
        search_length(benchmark, subject, prober, benchmark->loads[i].input_len);
}
