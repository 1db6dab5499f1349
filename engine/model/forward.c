// The forward pass, from tokens to logits. Every thread of a replica runs all of it.
#include <assert.h>

#include "engine/model/step.h"

// Fills the part's residual stream: with embeddings, or with what the stage before it left there.
static void enter(Step *step, const float *from_last_stage) {
    const Batch *batch = step->batch;
    const size_t hidden = step->config->hidden_size;
    const size_t rotation_size = 2 * step->config->attention.rope_pairs;
    const Range rows = step_share(step, batch->row_count);

    const Segment *segment = batch->segments;
    for (int row = rows.begin; row < rows.end; row++) {
        float *x = step->residual + row * hidden;
        if (from_last_stage)
            memcpy(x, from_last_stage + row * hidden, hidden * sizeof *x);
        else
            matrix_read_row(&step->replica->model->embedding, batch->tokens[row], x);

        while (row >= segment->rows.end)
            segment++;
        rope_angles(&step->config->attention, segment->position + row - segment->rows.begin,
                    step->shared->rotation + row * rotation_size);
    }
    step_barrier(step);

    if (step->shared->part->group->slices > 1 && batch->row_count <= PRIVATE_ROWS)
        step->residual =
            memcpy(step->own->residual, step->residual, batch->row_count * hidden * sizeof(float));
}

static void run_layers(const Step *step) {
    for (int i = 0; i < step->config->layer_count; i++) {
        const Layer *layer = &step->shared->part->layers[i];
        if (layer->kind == LAYER_DELTA)
            delta_block(step, layer);
        else
            attention_block(step, layer);

        if (layer->experts)
            moe_block(step, layer);
        else
            dense_block(step, layer);
    }
}

// Some rows of a batch, as a batch. `segments` has room for theirs.
static Batch cut_batch(const Batch *whole, Range rows, Segment *segments) {
    Batch batch = {whole->tokens + rows.begin, range_size(rows), segments, .segment_count = 0};
    for (const Segment *s = whole->segments; s < whole->segments + whole->segment_count; s++) {
        const int begin = MAX(s->rows.begin, rows.begin), end = MIN(s->rows.end, rows.end);
        if (begin < end)
            segments[batch.segment_count++] = (Segment){{begin - rows.begin, end - rows.begin},
                                                        s->position + begin - s->rows.begin,
                                                        s->pages,
                                                        s->slot};
    }
    return batch;
}

// At each tick, a stage takes the micro-batch that the stage before it has just finished. They go
// in order, so a long prompt may span several.
static void run_pipeline(Step *step) {
    const Replica *replica = step->replica;
    const int stage = step->worker->group, stages = model_part_count(replica->model);
    const int pieces = replica_micro_batches(replica, step->batch->row_count);

    for (int piece = -stage; piece < pieces + stages - 1 - stage; piece++) {
        if (piece >= 0 && piece < pieces) {
            const Range rows = range_share((Range){0, step->batch->row_count}, 1, piece, pieces);
            const size_t offset = (size_t)rows.begin * step->config->hidden_size;
            const Batch batch = cut_batch(step->batch, rows, step->own->segments);
            Step micro = *step;
            micro.batch = &batch;
            micro.residual += offset;
            enter(&micro, stage > 0 ? replica->workspaces[stage - 1].residual + offset : NULL);
            run_layers(&micro);
        }
        worker_wait(step->worker, SCOPE_ALL);
    }
    step->residual = replica->workspaces[stages - 1].residual;
}

// A row of logits is a megabyte, so they are made and read a few at a time.
static void score(const Step *step) {
    const Batch *batch = step->batch;
    const Worker *worker = step->worker;
    Product head = {
        .matrix = &step->replica->model->head,
        .input = step->residual,
        .norm = step->shared->part->final_norm,
        .out = step->replica->workspaces[0].logits,
        .out_stride = ROUND_UP(step->config->vocab_size, PANEL_ROWS),
    };
    for (int first = 0; first < batch->scored_count; first += HEAD_ROWS) {
        if (first > 0)
            worker_wait(worker, SCOPE_ALL);
        head.gather = batch->scored_rows + first;
        head.rows = MIN(HEAD_ROWS, batch->scored_count - first);
        multiply(step, &head, 1);
        worker_wait(worker, SCOPE_ALL);

        for (int i = worker->index; i < head.rows; i += worker->count)
            batch->read_logits(batch->context, first + i, head.out + i * head.out_stride,
                               worker->index);
    }
}

typedef struct {
    const Replica *replica;
    const Batch *batch;
} Pass;

static void run_thread(const Worker *worker, void *context) {
    const Pass *pass = context;
    const Replica *replica = pass->replica;
    const Workspace *workspace = &replica->workspaces[worker->group];
    Step step = {
        .replica = replica,
        .config = &workspace->part->config,
        .kernels = replica->kernels,
        .cache = &replica->caches[worker->group],
        .batch = pass->batch,
        .shared = workspace,
        .own = &workspace->scratch[worker->group_rank],
        .worker = worker,
        .residual = workspace->residual,
    };
    step.kernels->begin_thread();

    if (model_is_pipeline(replica->model)) {
        run_pipeline(&step);
    } else {
        enter(&step, NULL);
        run_layers(&step);
    }
    score(&step);
}

void replica_forward(const Replica *replica, const Batch *batch) {
    assert(batch->row_count > 0 && batch->row_count <= replica->workspaces->max_rows);
    pool_run(replica->pool, run_thread, &(Pass){replica, batch});
}
