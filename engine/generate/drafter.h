// Speculative decoding, around one replica's steps.
//
// A job's drafts go through the model in the same step as its last token. Each row is sampled as
// it would be alone, and a draft is accepted if it is the token that the row before it sampled. So
// drafts change the speed, and neither the distribution nor a seeded reply.
#pragma once

#include "engine/generate/job.h"
#include "engine/model/drafts.h"
#include "engine/runtime/speculation.h"

typedef struct {
    Speculation options;
    const Replica *replica;
    int token_count;
    DraftPolicy policy;
    DraftStats stats; // under the generator's lock

    // The step in flight.
    Job **jobs; // [slots]: those that could take drafts
    int job_count, spare_rows;
    Record *records;                    // [slots]
    int *depths;                        // [slots]
    Outcome *outcomes;                  // [slots]
    Token *following;                   // [rows]
    const float **following_embeddings; // [rows]
    uint64_t *marks;                    // see Drafting
    double start_time;
} Drafter;

void drafter_init(Drafter *drafter, Speculation options, const Replica *replica, int slots,
                  int token_count);
void drafter_free(Drafter *drafter);

// These four are a step's, in order. The first and the last need the generator's lock.

// Gives jobs their depths, out of the rows and the pages that the plan has left. A step that
// may be paused has no drafts, since there is one log for them.
void drafter_plan(Drafter *drafter, Scheduler *scheduler, const StepPlan *step, bool may_draft);

// Makes the drafts.
void drafter_propose(Drafter *drafter);

// Once job_note_sampled has had each scored row, in order. `jobs` are the segments'.
void drafter_commit(Drafter *drafter, const Batch *batch, Job *const *jobs);

void drafter_finish(Drafter *drafter, const Batch *batch);
