// A step's jobs as one Batch, and the tokens sampled from it. Only the step thread and its pool
// touch these, so they need no lock.
#pragma once

#include "engine/generate/job.h"
#include "engine/model/batch.h"

// A row that goes through the head.
typedef struct {
    Job *job;
    int position;
    SampledToken sampled; // owned, until a report takes it
    bool counts;          // it follows no wrong draft
} Scored;

// What all of a replica's batches share. None holds it while it is paused.
typedef struct {
    Sampler samplers[HEAD_ROWS];
    int64_t mask_budget; // what batch_sampler_find_masks has left for the masks of drafts
} BatchSampler;

void batch_sampler_init(BatchSampler *batch_sampler, const Kernels *kernels, int vocab_size,
                        int token_count);
void batch_sampler_free(BatchSampler *batch_sampler);

// Before a step is planned: finds the masks that these jobs await, as far as STEP_FUEL goes. Those
// whose masks have lately cost least go first, so a costly grammar holds up mainly its own reply.
void batch_sampler_find_masks(BatchSampler *batch_sampler, Job **jobs, int count);

typedef struct {
    Batch batch; // it points at the members below

    Segment *segments;           // [slots]
    Job **jobs;                  // [slots]: of the segments
    Token *tokens;               // [rows]
    RopePosition *positions;     // [rows]
    const float **embeddings;    // [rows]
    int *scored_rows;            // [rows]
    Scored *scored;              // [rows]
    BatchSampler *batch_sampler; // borrowed
    int rows;                    // the most in a batch
} JobBatch;

// It must not move afterwards.
void job_batch_init(JobBatch *step, BatchSampler *batch_sampler, int slots, int rows);
void job_batch_free(JobBatch *step);

// With those of each job's drafts that masks can be afforded for. An assignment that waits for an
// image or a mask has no tokens, and gets no segment.
void job_batch_fill(JobBatch *step, const Assignment *plan, int count);

// After the forward pass: finds which drafts were right, and which sampled tokens count.
void job_batch_judge(JobBatch *step);
