#include "engine/model/forward.h"

#include <assert.h>

#include "engine/model/step.h"

static void embed(const Step *step) {
    const Batch *batch = step->batch;
    const size_t hidden = step->config->hidden_size;
    const size_t rotation_size = 2 * step->config->attention.rope_pairs;
    const Range rows = step_share(step, batch->row_count);

    const Segment *segment = batch->segments;
    for (int row = rows.begin; row < rows.end; row++) {
        while (row >= segment->rows.end)
            segment++;
        matrix_read_row(&step->model->embedding, batch->tokens[row],
                        step->shared->residual + row * hidden);
        rope_angles(&step->config->attention, segment->position + row - segment->rows.begin,
                    step->shared->rotation + row * rotation_size);
    }
    step_barrier(step);
}

// A row of logits is a megabyte, so they are made and read a few at a time.
static void score(const Step *step) {
    const Batch *batch = step->batch;
    const Product all = {
        .matrix = &step->model->head,
        .input = step->shared->residual,
        .norm = step->model->final_norm,
        .out = step->shared->logits,
        .out_stride = ROUND_UP(step->config->vocab_size, PANEL_ROWS),
    };
    for (int first = 0; first < batch->scored_count; first += HEAD_ROWS) {
        if (first > 0)
            step_barrier(step);
        Product some = all;
        some.gather = batch->scored_rows + first;
        some.rows = MIN(HEAD_ROWS, batch->scored_count - first);
        multiply(step, &some, 1);
        step_barrier(step);

        for (int i = step->worker->index; i < some.rows; i += step->worker->count)
            batch->read_logits(batch->context, first + i, some.out + i * some.out_stride,
                               step->worker->index);
    }
}

typedef struct {
    const Forward *forward;
    const Batch *batch;
} Job;

static void run_thread(const Worker *worker, void *context) {
    const Job *job = context;
    const Model *model = job->forward->model;
    const Step *step = &(Step){
        .model = model,
        .config = &model->config,
        .kernels = job->forward->kernels,
        .cache = job->forward->cache,
        .batch = job->batch,
        .shared = job->forward->workspace,
        .own = &job->forward->workspace->scratch[worker->index],
        .worker = worker,
    };
    step->kernels->begin_thread();

    embed(step);
    for (int i = 0; i < model->config.layer_count; i++) {
        const Layer *layer = &model->layers[i];
        if (layer->kind == LAYER_DELTA)
            delta_block(step, layer);
        else
            attention_block(step, layer);

        if (layer->experts)
            moe_block(step, layer);
        else
            dense_block(step, layer);
    }
    score(step);
}

void forward_run(const Forward *forward, const Batch *batch) {
    assert(batch->row_count > 0 && batch->row_count <= forward->workspace->max_rows);
    pool_run(forward->pool, run_thread, &(Job){forward, batch});
}
