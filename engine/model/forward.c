// The forward pass, from tokens to logits. Every thread of a replica runs all of it.
#include <assert.h>

#include "engine/model/blocks.h"
#include "engine/model/prefetch.h"

// It falls to the team that holds a token's embedding.
void embed_batch(const Step *step) {
    const Model *model = step->replica->model;
    const Matrix *table = &model->embedding;
    const Shard *shard = matrix_shard(table, step->worker->team);
    const size_t hidden = table->columns;

    for (int row = 0, found = 0; shard && row < step->batch->row_count; row++) {
        const int index = step->batch->tokens[row] - shard->panels.begin * PANEL_ROWS;
        if (index < 0 || index >= range_size(shard->panels) * PANEL_ROWS ||
            found++ % step->worker->team_size != step->worker->rank)
            continue;
        float *x = step->replica->workspaces[0].residual + row * hidden;
        if (step->batch->embeddings && step->batch->embeddings[row])
            memcpy(x, step->batch->embeddings[row], hidden * sizeof *x);
        else
            shard_read_row(table, shard, index, x);
        for (size_t i = 0; i < hidden; i++)
            x[i] *= model->config.embedding_scale;
        count_write(x, hidden * sizeof *x);
        count_work(WORK_ROPE, hidden);
        for (int slice = 1; slice < model->parts->group->slices; slice++)
            counted_copy(step->replica->workspaces[slice].residual + row * hidden, x,
                         hidden * sizeof *x);
    }
}

void set_rotations(const Step *step) {
    const size_t size = 2 * step->config->attention.rope_pairs;
    const Range rows = step_share(step, step->batch->row_count);
    for (int row = rows.begin; row < rows.end; row++) {
        const Segment *segment = batch_segment_of(step->batch, row);
        const int index = segment->position + row - segment->rows.begin;
        rope_angles(&step->config->attention,
                    step->batch->positions ? step->batch->positions[row] : text_position(index),
                    step->rotation + row * size);
        count_write(step->rotation + row * size, size * sizeof(float));
        count_work(WORK_ANGLES, size / 2);
    }
}

// Some rows of a batch, as a batch. `segments` has room for theirs.
static Batch cut_batch(const Batch *whole, Range rows, Segment *segments) {
    Batch batch = {whole->tokens + rows.begin, range_size(rows), segments, .segment_count = 0};
    batch.positions = whole->positions ? whole->positions + rows.begin : NULL;
    for (const Segment *s = whole->segments; s < whole->segments + whole->segment_count; s++) {
        const int begin = MAX(s->rows.begin, rows.begin), end = MIN(s->rows.end, rows.end);
        if (begin >= end)
            continue;
        Segment *piece = &segments[batch.segment_count++];
        *piece = *s;
        piece->rows = (Range){begin - rows.begin, end - rows.begin};
        piece->drafts = end == s->rows.end ? s->drafts : 0;
        piece->position += begin - s->rows.begin;
    }
    return batch;
}

static void run_mixer(const Step *step, const Layer *layer) {
    if (layer->kind == LAYER_DELTA)
        delta_block(step, layer);
    else
        attention_block(step, layer, ATTENTION_DOES_BOTH);
}

static void run_mixer_on(const Step *step, const Layer *layer, Range rows) {
    const Batch batch = cut_batch(step->batch, rows, step->own->segments);
    Step piece = *step;
    piece.batch = &batch;
    piece.residual += (size_t)rows.begin * step->config->hidden_size;
    piece.rotation += (size_t)rows.begin * 2 * step->config->attention.rope_pairs;
    settle_residual(step);
    run_mixer(&piece, layer);
    settle_residual(&piece);
}

// `blocks` may reach beyond the part's own at either end.
static void run_layers(const Step *step, Range blocks) {
    const int rows = step->batch->row_count, pieces = replica_mixer_pieces(step->replica, rows);
    if (blocks.begin <= 0)
        set_rotations(step);
    for (int i = 0; i < step->config->layer_count; i++) {
        const Layer *layer = &step->shared->part->layers[i];
        const int begin = MAX(blocks.begin - i * (pieces + 1), 0);
        const int end = blocks.end - i * (pieces + 1);
        if (begin == 0 && end >= pieces)
            run_mixer(step, layer);
        else if (begin < MIN(end, pieces))
            run_mixer_on(step, layer,
                         (Range){begin * PIECE_ROWS, end < pieces ? end * PIECE_ROWS : rows});
        if (begin <= pieces && end > pieces)
            ffn_block(step, layer);
    }
    settle_residual(step);
}

// Where a micro-batch starts: an even cut, but for never parting drafts from their token.
static int piece_start(const Batch *batch, int piece, int pieces) {
    const int row = batch->row_count * piece / pieces;
    for (const Segment *s = batch->segments; s < batch->segments + batch->segment_count; s++)
        if (s->rows.end - s->drafts <= row && row < s->rows.end)
            return s->rows.end;
    return row;
}

static void take_over(const Step *step, const float *residual) {
    const size_t hidden = step->config->hidden_size;
    const Range rows = step_share(step, step->batch->row_count);
    counted_copy(step->residual + rows.begin * hidden, residual + rows.begin * hidden,
                 range_size(rows) * hidden * sizeof *residual);
    step_barrier(step, PHASE_EXCHANGE);
}

// At each tick, a stage takes the micro-batch that the stage before it has just finished. They go
// in order, so a long prompt may span several.
static void run_pipeline(const Step *step, Range blocks) {
    const Replica *replica = step->replica;
    const int stage = step->worker->group, each = 2 * replica_stage_layers(replica);
    const int pieces = replica_micro_batches(replica, step->batch->row_count);

    for (int tick = blocks.begin / each; tick * each < blocks.end; tick++) {
        const int piece = tick - stage;
        const Range own = {blocks.begin - tick * each, blocks.end - tick * each};
        if (piece >= 0 && piece < pieces) {
            const Range rows = {piece_start(step->batch, piece, pieces),
                                piece_start(step->batch, piece + 1, pieces)};
            const size_t offset = (size_t)rows.begin * step->config->hidden_size;
            const Batch batch = cut_batch(step->batch, rows, step->own->segments);
            Step micro = *step;
            micro.batch = &batch;
            micro.residual += offset;
            if (stage > 0 && own.begin <= 0)
                take_over(&micro, replica->workspaces[stage - 1].residual + offset);
            run_layers(&micro, own);
        }
        replica_barrier(step, PHASE_PIPELINE);
    }
}

Product head_product(const Step *step, int block) {
    const int first = block * HEAD_ROWS;
    return (Product){
        .matrix = &step->replica->model->head,
        .input = step->residual,
        .gather = step->batch->scored_rows + first,
        .norm = own_copy(step, step->shared->part->final_norm),
        .out = step->replica->workspaces[0].logits,
        .out_stride = logits_stride(step->config),
        .rows = MIN(HEAD_ROWS, step->batch->scored_count - first),
        .is_lone = batch_is_lone_reply(step->batch),
    };
}

// A row of logits is a megabyte, so they are made and read a few at a time.
static void score(const Step *step, Range blocks) {
    const Batch *batch = step->batch;
    const Worker *worker = step->worker;
    for (int block = blocks.begin; block < blocks.end; block++) {
        const int first = block * HEAD_ROWS;
        if (block > blocks.begin)
            replica_barrier(step, PHASE_SAMPLING);
        const Product head = head_product(step, block);
        const PackedRows packed = pack_input(step, &head, 1);
        prefetch_end(step);
        multiply(step, &head, 1, &packed, PHASE_HEAD);
        replica_barrier(step, PHASE_HEAD);

        const int parts = MAX(1, worker->count / head.rows);
        for (int i = worker->index; batch->reduce_logits && i < head.rows * parts;
             i += worker->count)
            batch->reduce_logits(batch->context, first + i / parts,
                                 head.out + i / parts * head.out_stride, i % parts, parts);
        replica_barrier(step, PHASE_SAMPLING);

        for (int i = worker->index; i < head.rows; i += worker->count)
            batch->read_logits(batch->context, first + i, head.out + i * head.out_stride);
    }
}

typedef struct {
    const Replica *replica;
    const Batch *batch;
    Range layers, head; // the blocks to run of each
} Pass;

static void run_thread(const Worker *worker, void *context) {
    const Pass *pass = context;
    Step step = step_begin(worker, pass->replica, pass->batch);
    step.watch = pass->batch->watches ? &pass->batch->watches[worker->index] : NULL;
    if (step.shared->part->group->slice == 0 && worker->group_rank == worker->group_size - 1)
        step.routing = pass->batch->routing;
    stopwatch_waited(step.watch, PHASE_EMBEDDING);
    prefetch_begin(&step);
    if (pass->layers.begin == 0) {
        embed_batch(&step);
        replica_barrier(&step, PHASE_EMBEDDING);
    }
    if (model_is_pipeline(pass->replica->model)) {
        run_pipeline(&step, pass->layers);
    } else {
        begin_residual(&step);
        run_layers(&step, pass->layers);
    }
    step.residual = final_residual(&step);
    score(&step, pass->head);
    stopwatch_worked(step.watch, PHASE_SAMPLING);
}

void replica_forward(const Replica *replica, const Batch *batch) {
    assert(batch->row_count > 0 && batch->row_count <= replica->workspaces->max_rows);
    const int layers = replica_layer_blocks(replica, batch->row_count);
    const int all = layers + CEIL_DIV(batch->scored_count, HEAD_ROWS);
    const Range blocks = range_size(batch->blocks) > 0 ? batch->blocks : (Range){0, all};
    assert(blocks.end <= all && (range_size(blocks) == all || batch->row_count > FEW_ROWS));
    Pass pass = {replica, batch, .layers = {MIN(blocks.begin, layers), MIN(blocks.end, layers)},
                 .head = {MAX(blocks.begin - layers, 0), MAX(blocks.end - layers, 0)}};
    pool_run(replica->pool, run_thread, &pass);
}
