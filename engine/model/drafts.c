// The MTP head is one more attention layer, whose KV shares the pages. Its row t joins the model's
// hidden state at t with the embedding of token t + 1, and predicts token t + 2:
//
//     m = fc [norm(embedding); norm(hidden)];   hidden' = norm(layer(m));   logits = head hidden'
//
// A row that drafts nothing needs only its key and value, so a prompt costs the head very little.
#include "engine/model/drafts.h"

#include "engine/model/blocks.h"

// NULL in the earlier stages of a pipeline.
static const MtpWeights *own_weights(const Step *step) {
    return step->shared->part->mtp;
}

static float *joined_row(const Step *step, int row) {
    return step->shared->joined + (size_t)row * 2 * step->config->hidden_size;
}

static void norm(const Step *step, float *out, const float *x, Copies weights) {
    step->kernels->rms_norm(out, x, own_copy(step, weights), step->config->norm_epsilon,
                            step->config->hidden_size);
}

// `x` is a row of a residual stream, and `last_norm` the norm that ends that stream.
static void join_hidden(const Step *step, int row, const float *x, Copies last_norm) {
    float *out = joined_row(step, row) + step->config->hidden_size;
    norm(step, out, x, last_norm);
    norm(step, out, out, own_weights(step)->hidden_norm);
}

// Once join_hidden has had every row: joins the embeddings of the batch's tokens, and leaves `m` in
// the group's residual stream.
static void project_joined(Step *step) {
    replica_barrier(step, PHASE_EMBEDDING);
    embed_batch(step);
    replica_barrier(step, PHASE_EMBEDDING);
    const MtpWeights *weights = own_weights(step);
    if (!weights)
        return;

    const size_t hidden = step->config->hidden_size;
    const float *embedded = model_is_pipeline(step->replica->model)
                                ? step->replica->workspaces[0].residual
                                : step->shared->residual;
    const Range rows = step_share(step, step->batch->row_count);
    for (int row = rows.begin; row < rows.end; row++)
        norm(step, joined_row(step, row), embedded + row * hidden, weights->embedding_norm);
    set_rotations(step);
    step_barrier(step, PHASE_EMBEDDING);

    step->residual = step->shared->residual;
    const Product fc = product_of(step, &weights->fc, step->shared->joined, NULL, step->residual,
                                  hidden, EPILOGUE_STORE);
    const PackedRows packed = pack_input(step, &fc, 1);
    multiply(step, &fc, 1, &packed, PHASE_EMBEDDING);
    step_barrier(step, PHASE_EMBEDDING);
}

// After a forward pass

typedef struct {
    const Replica *replica;
    const Batch *batch, *following;
    const Outcome *outcomes;
} Commit;

static void hand_out_hidden(const Step *step, const Outcome *outcomes) {
    const size_t hidden = step->config->hidden_size;
    const Range own = step_share(step, step->batch->segment_count);
    for (int i = own.begin; i < own.end && step->shared->part->group->slice == 0; i++) {
        const Segment *segment = &step->batch->segments[i];
        const int row = segment->rows.end - segment->drafts + outcomes[i].accepted - 1;
        if (outcomes[i].hidden)
            memcpy(outcomes[i].hidden, step->residual + row * hidden, hidden * sizeof(float));
    }
}

// The rows of rejected drafts go through too. Their KV is written again before it is read.
static void extend_kv(Step *step, const Outcome *outcomes) {
    const MtpWeights *weights = own_weights(step);
    step->residual = final_residual(step);
    if (weights) {
        hand_out_hidden(step, outcomes);
        const Range rows = step_share(step, step->batch->row_count);
        for (size_t row = rows.begin; row < (size_t)rows.end; row++)
            join_hidden(step, (int)row, step->residual + row * step->config->hidden_size,
                        step->shared->part->final_norm);
    }
    project_joined(step);
    if (weights)
        attention_block(step, &weights->layer, ATTENTION_STORES);
}

static void commit_on_thread(const Worker *worker, void *context) {
    const Commit *commit = context;
    Step step = step_begin(worker, commit->replica, commit->batch);
    for (int i = 0; i < commit->batch->segment_count; i++)
        delta_replay(&step, &commit->batch->segments[i], commit->outcomes[i].accepted);
    step.batch = commit->following;
    if (commit->following)
        extend_kv(&step, commit->outcomes);
}

void replica_commit(const Replica *replica, const Batch *batch, const Outcome *outcomes,
                    const Batch *following) {
    bool replays = false;
    for (int i = 0; i < batch->segment_count; i++)
        replays |= outcomes[i].accepted > 0;
    if (following || (replays && replica->model->config.layers_of_kind[LAYER_DELTA] > 0))
        pool_run(replica->pool, commit_on_thread, &(Commit){replica, batch, following, outcomes});
}

// Drafting

// Multiplies by some panels of a head whose first row is `first_token`'s, and keeps the best.
static void search_panels(const Step *step, const Product *head, Token first_token, Range panels) {
    const int own = own_panels(step, head->matrix).begin;
    multiply_panels(step, head, NULL, (Range){0, head->rows},
                    (Range){panels.begin - own, panels.end - own});
    const int first = panels.begin * PANEL_ROWS;
    const int count = MIN(panels.end * PANEL_ROWS, head->matrix->rows) - first;
    for (int row = 0; row < head->rows; row++) {
        const float *logits = head->out + row * head->out_stride + first;
        const float most = step->kernels->maximum(logits, count);
        if (!(most > step->own->best[row].logit))
            continue;
        int at = 0;
        while (logits[at] != most)
            at++;
        step->own->best[row] = (Guess){first_token + first + at, most};
    }
}

// `marks` may be NULL, for all of the head. Marked panels are scattered, so threads take turns.
static void search_head(const Step *step, const Matrix *matrix, Token first_token,
                        const uint64_t *marks) {
    const Worker *worker = step->worker;
    const Shard *shard = matrix_shard(matrix, worker->team);
    if (!shard)
        return;
    const Product head =
        product_of(step, matrix, step->residual, own_copy(step, step->shared->part->draft_norm),
                   step->replica->workspaces[0].logits + first_token, logits_stride(step->config),
                   EPILOGUE_STORE);
    const Range even = range_share(shard->panels, 1, worker->rank, worker->team_size);
    if (!marks && range_size(even) > 0)
        search_panels(step, &head, first_token, even);

    const int offset = first_token / PANEL_ROWS;
    for (int panel = shard->panels.begin, turn = 0; marks && panel < shard->panels.end; panel++) {
        const uint64_t rest = marks[(offset + panel) / 64] >> (offset + panel) % 64;
        if (rest == 0)
            panel += 63 - (offset + panel) % 64;
        else if (rest & 1 && turn++ % worker->team_size == worker->rank)
            search_panels(step, &head, first_token, (Range){panel, panel + 1});
    }
}

// Every thread learns each row's best token. Ties go to the lower id.
static void choose_tokens(const Step *step, const uint64_t *marks, Guess *chosen) {
    const Model *model = step->replica->model;
    const int rows = step->batch->row_count;
    for (int row = 0; row < rows; row++)
        chosen[row] = step->own->best[row] = (Guess){0, -INFINITY};
    if (model->config.draft_vocabulary == 0) {
        search_head(step, &model->head, 0, NULL);
    } else {
        search_head(step, &model->common_head, 0, NULL);
        search_head(step, &model->rare_head, model->common_head.rows, marks);
    }
    replica_barrier(step, PHASE_HEAD);

    const Pool *pool = step->replica->pool;
    for (const Worker *other = pool->workers; other < pool->workers + pool->thread_count; other++) {
        const Guess *best = step->replica->workspaces[other->group].scratch[other->group_rank].best;
        for (int row = 0; row < rows; row++)
            if (best[row].logit > chosen[row].logit ||
                (best[row].logit == chosen[row].logit && best[row].token < chosen[row].token))
                chosen[row] = best[row];
    }
}

// The first draft's row already has its KV, in a page that the prefix cache may share.
static void run_head_layer(Step *step, const Drafting *drafting, int turn) {
    const Part *part = step->shared->part;
    const Range rows = step_share(step, step->batch->row_count);
    for (size_t row = rows.begin; row < (size_t)rows.end && part->mtp; row++) {
        if (turn == 0)
            join_hidden(step, (int)row, drafting->requests[row].hidden, part->final_norm);
        else
            join_hidden(step, (int)row, step->residual + row * step->config->hidden_size,
                        part->draft_norm);
    }
    project_joined(step);
    if (part->mtp) {
        begin_residual(step);
        attention_block(step, &part->mtp->layer, turn == 0 ? ATTENTION_READS : ATTENTION_DOES_BOTH);
        ffn_block(step, &part->mtp->layer);
        settle_residual(step);
    }
    if (model_is_pipeline(step->replica->model))
        replica_barrier(step, PHASE_PIPELINE);
    step->residual = final_residual(step);
}

typedef struct {
    const Replica *replica;
    const Drafting *drafting;
} DraftPass;

static void draft_on_thread(const Worker *worker, void *context) {
    const DraftPass *pass = context;
    const DraftRequest *requests = pass->drafting->requests;
    Token tokens[HEAD_ROWS];
    Segment segments[HEAD_ROWS];
    RopePosition positions[HEAD_ROWS];
    Batch batch = {.tokens = tokens,
                   .row_count = pass->drafting->count,
                   .segments = segments,
                   .positions = positions};
    Step step = step_begin(worker, pass->replica, &batch);
    for (int row = 0; row < batch.row_count; row++)
        tokens[row] = requests[row].tokens[0];

    for (int turn = 0; turn < requests->depth; turn++) {
        while (requests[batch.row_count - 1].depth == turn)
            batch.row_count--;
        batch.segment_count = batch.row_count;
        for (int row = 0; row < batch.row_count; row++) {
            segments[row] = (Segment){.rows = {row, row + 1},
                                      .position = requests[row].position + turn,
                                      .pages = requests[row].pages};
            positions[row] = text_position(segments[row].position - requests[row].rope_lag);
        }
        run_head_layer(&step, pass->drafting, turn);

        Guess chosen[HEAD_ROWS];
        choose_tokens(&step, pass->drafting->marks, chosen);
        for (int row = 0; row < batch.row_count; row++) {
            tokens[row] = chosen[row].token;
            if (worker->index == 0)
                requests[row].tokens[1 + turn] = chosen[row].token;
            if (worker->index == 0 && requests[row].logits)
                requests[row].logits[turn] = chosen[row].logit;
        }
    }
}

void replica_draft(const Replica *replica, const Drafting *drafting) {
    pool_run(replica->pool, draft_on_thread, &(DraftPass){replica, drafting});
}
