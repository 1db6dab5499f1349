// A step's jobs as one Batch, and the picks that come of it. Only the step thread and its pool
// touch these, so they need no lock.
#pragma once

#include "engine/generate/job.h"
#include "engine/model/batch.h"

// A row that goes through the head.
typedef struct {
    Job *job;
    int position;
    Pick pick;   // owned, until a report takes it
    bool counts; // it follows no wrong draft
} Scored;

// What all of a replica's batches share. None holds it while it is paused.
typedef struct {
    Sampler samplers[HEAD_ROWS];
    int64_t mask_budget; // what picker_find_masks has left for the masks of drafts
} Picker;

void picker_init(Picker *picker, const Kernels *kernels, int vocab_size, int token_count);
void picker_free(Picker *picker);

// Before a step is planned: finds the masks that these jobs await, as far as STEP_FUEL goes. Those
// whose masks have lately cost least go first, so a costly grammar holds up mainly its own reply.
void picker_find_masks(Picker *picker, Job **jobs, int count);

typedef struct {
    Batch batch; // it points at the members below

    Segment *segments;        // [slots]
    Job **jobs;               // [slots]: of the segments
    Token *tokens;            // [rows]
    RopePosition *positions;  // [rows]
    const float **embeddings; // [rows]
    int *scored_rows;         // [rows]
    Scored *scored;           // [rows]
    Picker *picker;           // borrowed
    int rows;                 // the most in a batch
} JobBatch;

// It must not move afterwards.
void job_batch_init(JobBatch *step, Picker *picker, int slots, int rows);
void job_batch_free(JobBatch *step);

// With those of each job's drafts that masks can be afforded for. An assignment that waits for an
// image or a mask has no tokens, and gets no segment.
void job_batch_fill(JobBatch *step, const Assignment *plan, int count);

// After the forward pass: finds which drafts were right, and which picks count.
void job_batch_judge(JobBatch *step);
