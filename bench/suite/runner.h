// Takes one engine through the loads and their repeats, within its part of the time.
#pragma once

#include "bench/load/remote.h"
#include "bench/suite/dataset.h"

typedef struct {
    const Benchmark *benchmark;
    Subject *subject;
    Engine *engine;         // if NULL,
    const Remote *remote;   // this is driven
    const Dataset *dataset; // if NULL, prompts are random ids
    int vocab_size;
    bool profiles;
    double spell_seconds, deadline;
    double search_seconds; // before the deadline, which further repeats leave to the search

    // What the last trial suggests. Zero them.
    double prompt_token_seconds, step_seconds;
    int limit_rounds;
    bool is_searching;
} Runner;

// Warms the engine up for the loads that have this concurrency, and measures them.
Status runner_measure(Runner *runner, int concurrency, Error *error);

// Whether there is time for one repeat of any load with this concurrency.
bool runner_has_time(const Runner *runner, int concurrency);

// The same two for one result of the subject, which is brought up to `repeats`.
Status runner_probe(Runner *runner, int index, int repeats, Error *error);
bool runner_may_probe(const Runner *runner, int index);

// Notes the loads that have had fewer repeats than were asked for.
void runner_note_omissions(const Runner *runner);
