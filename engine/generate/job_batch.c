#include "engine/generate/job_batch.h"

void picker_init(Picker *picker, const Kernels *kernels, int vocab_size, int token_count) {
    *picker = (Picker){0};
    for (int i = 0; i < HEAD_ROWS; i++)
        picker->samplers[i] = sampler_create(kernels, vocab_size, token_count);
}

void picker_free(Picker *picker) {
    for (int i = 0; i < HEAD_ROWS; i++)
        sampler_free(&picker->samplers[i]);
}

void job_batch_init(JobBatch *step, Picker *picker, int slots, int rows) {
    *step = (JobBatch){
        .picker = picker,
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
        free(step->scored[i].pick.top);
    free(step->scored);
}

static void survey_logits(void *context, int index, float *logits, int part, int parts) {
    const JobBatch *step = context;
    const Scored *scored = &step->scored[index];
    job_survey_logits(scored->job, scored->position, &step->picker->samplers[index % HEAD_ROWS],
                      logits, part, parts);
}

static void read_logits(void *context, int index, const float *logits) {
    JobBatch *step = context;
    Scored *scored = &step->scored[index];
    free(scored->pick.top);
    scored->pick = job_read_logits(scored->job, scored->position,
                                   &step->picker->samplers[index % HEAD_ROWS], logits);
}

static int compare_mask_costs(const void *a, const void *b) {
    const Job *x = *(Job *const *)a, *y = *(Job *const *)b;
    return (x->mask_cost > y->mask_cost) - (x->mask_cost < y->mask_cost);
}

void picker_find_masks(Picker *picker, Job **jobs, int count) {
    picker->mask_budget = STEP_FUEL;
    qsort((void *)jobs, count, sizeof(Job *), compare_mask_costs);
    for (int i = 0; i < count; i++) {
        const int64_t before = picker->mask_budget;
        jobs[i]->awaits_mask = !job_prepare_mask(jobs[i], 0, &picker->mask_budget);
        jobs[i]->mask_cost = jobs[i]->mask_cost / 2 + before - picker->mask_budget;
    }
}

// Gives the number of drafts that are still to be checked.
static int mask_drafts(Picker *picker, Job *job) {
    int masked = 0;
    while (masked < job->drafts.checked && job_prepare_mask(job, masked + 1, &picker->mask_budget))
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
        .survey_logits = survey_logits,
        .positions = step->positions,
        .embeddings = step->embeddings,
    };
    for (int i = 0, logged = 0; i < count; i++) {
        const Assignment *work = &plan[i];
        if (work->tokens == 0)
            continue;
        const Sequence *sequence = work->sequence;
        Job *job = step->jobs[batch.segment_count] = (Job *)work->sequence;
        const int drafts = mask_drafts(step->picker, job);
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
        row->counts = job_note_pick(row->job, row->position, &row->pick);
}
