// Projects the speed of a step on a machine that need not be at hand. The plan's threads run the
// real forward pass one at a time, with no weights and no arithmetic, and what each would do is
// counted and priced. docs/benchmark.md gives the assumptions.
#pragma once

#include "bench/machine/limits.h"
#include "engine/base/counters.h"

// One replica's steps.
typedef struct {
    int threads, steps, tokens;
    int barriers, cross_socket_barriers;
    double serial_seconds; // between steps
    double seconds;        // that, and the phases'
    PhaseProjection phases[PHASE_COUNT];
} Projection;

typedef struct Rehearsal Rehearsal;

// Plans as engine_open would, and reads no weights. --isa may name a tier that this CPU lacks.
// Without --topology, the machine is this one, and its bandwidth is measured.
Status rehearsal_open(const EngineOptions *options, Rehearsal **rehearsal, Error *error);
void rehearsal_close(Rehearsal **rehearsal);

EngineFacts rehearsal_facts(const Rehearsal *rehearsal);

// The costs that it assumes, as sentences. They live as long as the rehearsal.
const char *rehearsal_assumptions(const Rehearsal *rehearsal);

// One prompt of `length` tokens, in chunks of --max-num-batched-tokens.
Status rehearsal_prefill(Rehearsal *rehearsal, int length, Projection *projection, Error *error);

// One step of the first replica, for `streams` requests with `context` tokens each. It fails with
// STATUS_NO_MEMORY if the machine could not hold their caches.
Status rehearsal_decode(Rehearsal *rehearsal, int streams, int context, Projection *projection,
                        Error *error);

// One request's step with so many drafts, which are all accepted. The default drafts must be on.
Status rehearsal_check(Rehearsal *rehearsal, int drafts, int context, Projection *projection,
                       Error *error);
