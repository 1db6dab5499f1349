// Speculative decoding, around one replica's steps.
//
// A job's drafts go through the model in the same step as its last token. Each row is sampled as
// it would be alone, and a draft is accepted if it is the token that the row before it sampled. So
// drafts change the speed, and not the distribution.
#pragma once

#include "engine/generate/job.h"
#include "engine/model/drafts.h"
#include "engine/runtime/speculation.h"
#include "engine/schedule/draft_policy.h"

typedef struct {
    Speculation options;
    const Replica *replica;
    int token_count;
    DraftPolicy policy;

    // Under the generator's lock.
    SuffixIndex *suffixes; // or NULL
    TokenList forced;
    DraftStats stats;

    // The step in flight.
    Job **jobs;         // [slots]: those that could take drafts
    DraftOffer *offers; // [slots]: theirs
    int job_count;
    Outcome *outcomes;                  // [slots]
    Token *following;                   // [rows]
    const float **following_embeddings; // [rows]
    uint64_t *marks;                    // see Drafting
    DraftTiming timing;
    double check_start;
} Drafter;

void drafter_init(Drafter *drafter, Speculation options, const Replica *replica, int slots,
                  int token_count);
void drafter_free(Drafter *drafter);

// These four are a step's, in order. The first and the last need the generator's lock.

// Makes the drafts that cost nothing, and chooses each job's, within the rows and the pages that
// the plan has left. A step that may be paused has none, since there is one log for them.
void drafter_plan(Drafter *drafter, Scheduler *scheduler, const StepPlan *step, bool may_draft);

// Runs the MTP head, for the jobs that need it.
void drafter_propose(Drafter *drafter);

// Once job_note_sampled has had each scored row, in order. `jobs` are the segments'.
void drafter_commit(Drafter *drafter, const Batch *batch, Job *const *jobs);

void drafter_finish(Drafter *drafter, const Batch *batch);

// These need the lock too. The first is for a job that will get no more tokens.
void drafter_keep_reply(Drafter *drafter, const Job *job);
void drafter_forget_replies(Drafter *drafter);
