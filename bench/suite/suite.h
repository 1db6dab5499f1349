// The engines of a benchmark, one after another: Tessera, its other placements, the peers and the
// servers. Only one is loaded at a time.
#pragma once

#include "bench/suite/report.h"

enum {
    MAX_RIVALS = 16 // peers and servers
};

typedef struct {
    EngineOptions engine; // has no model if only servers are measured
    Words peers, urls;
    const char *api_key, *served_model_name, *dataset_path; // may be NULL
    int vocab_size;                                         // 0 takes the model's
    int url_sockets;                                        // 0 if not known
    float time_limit;                                       // seconds; 0 is none
    double spell_seconds;                                   // for which each peak is timed
    bool sweeps, profiles;
} Suite;

// Adds a subject for each engine to a benchmark that has its loads. This fails only if nothing has
// been measured yet; a later failure is kept in its subject.
Status suite_run(const Suite *suite, Benchmark *benchmark, Error *error);

// What a rehearsal shares with a run.

// The caches are no larger than the loads need, and nothing is kept from one request to the next.
EngineOptions suite_size_engine(const Suite *suite, const Benchmark *benchmark);

Status suite_check_context(const Benchmark *benchmark, int max_model_len, Error *error);

// From here on a signal ends the measuring, and what there is gets reported.
void suite_defer_signals(void);
