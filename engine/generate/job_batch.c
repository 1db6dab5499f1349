#include "engine/generate/job_batch.h"

void batch_sampler_init(BatchSampler *batch_sampler, const Kernels *kernels, int vocab_size,
                        int token_count) {
    *batch_sampler = (BatchSampler){0};
    for (int i = 0; i < HEAD_ROWS; i++)
        batch_sampler->samplers[i] = sampler_create(kernels, vocab_size, token_count);
}

void batch_sampler_free(BatchSampler *batch_sampler) {
    for (int i = 0; i < HEAD_ROWS; i++)
        sampler_free(&batch_sampler->samplers[i]);
}

void job_batch_init(JobBatch *step, BatchSampler *batch_sampler, int slots, int rows) {
    *step = (JobBatch){
        .batch_sampler = batch_sampler,
        .rows = rows,
        .segments = mem_alloc(slots, sizeof *step->segments),
        .jobs = mem_alloc(slots, sizeof(Job *)),
        .tokens = mem_alloc(rows, sizeof *step->tokens),
        .positions = mem_alloc(rows, sizeof *step->positions),
        .embeddings = mem_alloc(rows, sizeof *step->embeddings),
        .scored_rows = mem_alloc(rows, sizeof *step->scored_rows),
        .scored = mem_alloc(rows, sizeof *step->scored),
    };
}

void job_batch_free(JobBatch *step) {
    free(step->segments);
    free((void *)step->jobs);
    free(step->tokens);
    free(step->positions);
    free((void *)step->embeddings);
    free(step->scored_rows);
    for (int i = 0; i < step->rows; i++)
        free(step->scored[i].sampled.top);
    free(step->scored);
}

static void reduce_logits(void *context, int index, float *logits, int part, int parts) {
    const JobBatch *step = context;
    const Scored *scored = &step->scored[index];
    job_reduce_logits(scored->job, scored->position,
                      &step->batch_sampler->samplers[index % HEAD_ROWS], logits, part, parts);
}

static void read_logits(void *context, int index, const float *logits) {
    JobBatch *step = context;
    Scored *scored = &step->scored[index];
    free(scored->sampled.top);
    scored->sampled = job_read_logits(scored->job, scored->position,
                                      &step->batch_sampler->samplers[index % HEAD_ROWS], logits);
}

static int compare_mask_costs(const void *a, const void *b) {
    const Job *x = *(Job *const *)a, *y = *(Job *const *)b;
    return (x->mask_cost > y->mask_cost) - (x->mask_cost < y->mask_cost);
}

void batch_sampler_find_masks(BatchSampler *batch_sampler, Job **jobs, int count) {
    batch_sampler->mask_budget = STEP_FUEL;
    qsort((void *)jobs, count, sizeof(Job *), compare_mask_costs);
    for (int i = 0; i < count; i++) {
        const int64_t before = batch_sampler->mask_budget;
        jobs[i]->awaits_mask = !job_prepare_mask(jobs[i], 0, &batch_sampler->mask_budget);
        jobs[i]->mask_cost = jobs[i]->mask_cost / 2 + before - batch_sampler->mask_budget;
    }
}

static bool is_allowed(const Job *job, int draft) {
    const Token id = job->tokens.ids[job->sequence.length + draft];
    return !job->masks[draft] || constraint_mask_has(job->constraint, draft, id);
}

// Gives the number of drafts that are still to be checked.
static int mask_drafts(BatchSampler *batch_sampler, Job *job) {
    int masked = 0;
    while (masked < job->drafts.checked && is_allowed(job, masked) &&
           job_prepare_mask(job, masked + 1, &batch_sampler->mask_budget))
        masked++;
    return job->drafts.checked = masked;
}

void job_batch_fill(JobBatch *step, const Assignment *plan, int count) {
    Batch batch = {
        .tokens = step->tokens,
        .segments = step->segments,
        .scored_rows = step->scored_rows,
        .read_logits = read_logits,
        .context = step,
        .reduce_logits = reduce_logits,
        .positions = step->positions,
        .embeddings = step->embeddings,
    };
    for (int i = 0, logged = 0; i < count; i++) {
        const Assignment *work = &plan[i];
        if (work->tokens == 0)
            continue;
        const Sequence *sequence = work->sequence;
        Job *job = step->jobs[batch.segment_count] = (Job *)work->sequence;
        const int drafts = mask_drafts(step->batch_sampler, job);
        const Range rows = {batch.row_count, batch.row_count + work->tokens + drafts};
        step->segments[batch.segment_count++] = (Segment){
            .rows = rows,
            .position = sequence->computed,
            .pages = sequence->pages,
            .slot = sequence->slot,
            .snapshots = work->snapshots,
            .snapshot_count = work->snapshot_count,
            .drafts = drafts,
            .first_logged = logged,
        };
        logged += drafts;

        for (int row = rows.begin, position = sequence->computed; row < rows.end;
             row++, position++) {
            step->tokens[row] = job->tokens.ids[position];
            step->positions[row] = prompt_images_position(&job->images, position);
            step->embeddings[row] = prompt_images_embedding(&job->images, position);
            if (!job_needs_logits(job, position))
                continue;
            step->scored[batch.scored_count].job = job;
            step->scored[batch.scored_count].position = position;
            step->scored_rows[batch.scored_count++] = row;
        }
        batch.row_count = rows.end;
    }
    step->batch = batch;
}

void job_batch_judge(JobBatch *step) {
    for (Scored *row = step->scored; row < step->scored + step->batch.scored_count; row++)
        row->counts = job_note_sampled(row->job, row->position, &row->sampled);
}
