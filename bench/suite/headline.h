// The headline: an engine's decode rate with the most streams that keep the bound on the time of a
// token. There is one for each length of prompt.
#pragma once

#include "bench/suite/report.h"

// Why the headline has no more streams.
typedef enum {
    LIMIT_LATENCY,    // more missed the bound
    LIMIT_CAPACITY,   // more could not run, or did not decode together
    LIMIT_CAP,        // the search tries no more
    LIMIT_LOADS,      // there was no search
    LIMIT_UNFINISHED, // by the time limit, a signal or a failure
} HeadlineLimit;

typedef struct {
    const Result *kept;   // NULL if no load keeps the bound
    const Result *missed; // the next larger load, or NULL
    HeadlineLimit limit;
} Headline;

// The first so many loads of the benchmark have each length once. 0 if it has no headline.
int headline_count(const Benchmark *benchmark);

Headline headline_of(const Benchmark *benchmark, const Subject *subject, int input_len);

// The decode rate of the load that is kept, or NaN.
double headline_rate(Headline headline);

// How a search gets its figures.
typedef struct {
    // Brings a result of the subject up to so many repeats, or to fewer if the time is up. A
    // failure means only that this load cannot run.
    Status (*measure)(void *context, int index, int repeats, Error *error);
    void *context;
    int most_streams;
    int longest_context; // that a request may have; 0 if that is not known
} Prober;

// The cap of a search, from the user's flags.
static inline int most_streams(const EngineOptions *given, int replicas) {
    return given->max_num_seqs > 0 ? given->max_num_seqs * replicas : MAX_CONCURRENCY;
}

// Adds results to a subject that has those of the benchmark's loads, until each headline is known.
void headline_search(const Benchmark *benchmark, Subject *subject, const Prober *prober);
