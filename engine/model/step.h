// What the parts of the forward pass share. Every thread runs every function here, on its own
// share of the work.
#pragma once

#include "engine/model/replica.h"
#include "engine/rehearsal/counting.h"

// One thread's view of a step. All but `replica` and `worker` are of its own part of the model.
typedef struct {
    const Replica *replica;
    const ModelConfig *config;
    const Kernels *kernels;
    const Cache *cache;
    const Batch *batch;
    const Workspace *shared;
    const Scratch *own;
    const Worker *worker;
    float *residual;  // [rows][hidden_size]: the group's, or the thread's own copy
    float *rotation;  // the workspace's, from the batch's first row
    Stopwatch *watch; // NULL unless the step is profiled
    Routing *routing; // NULL but on the one thread that counts these layers' routes, if any does
} Step;

// Sets up the thread's registers too.
Step step_begin(const Worker *worker, const Replica *replica, const Batch *batch);

static inline void end_phase(const Step *step, Phase phase, Scope scope) {
    stopwatch_worked(step->watch, phase);
    if (is_simulated()) {
        core_arrive(scope, phase);
        core_await();
    } else {
        worker_wait(step->worker, scope);
    }
    stopwatch_waited(step->watch, phase);
}

// A barrier names the phase that it ends. The first is the group's, and the second is for all.
static inline void step_barrier(const Step *step, Phase phase) {
    end_phase(step, phase, SCOPE_GROUP);
}

static inline void replica_barrier(const Step *step, Phase phase) {
    end_phase(step, phase, SCOPE_ALL);
}

// NULL if there is none.
static inline const float *own_copy(const Step *step, Copies copies) {
    return copies.on_team ? copies.on_team[step->worker->team] : NULL;
}

// This thread's even share of `count` items of the group's.
static inline Range step_share(const Step *step, int count) {
    return range_share((Range){0, count}, 1, step->worker->group_rank, step->worker->group_size);
}

// A product of every row of the batch.
static inline Product product_of(const Step *step, const Matrix *matrix, const float *input,
                                 const float *norm, float *out, size_t out_stride,
                                 Epilogue epilogue) {
    return (Product){
        matrix, input, NULL, norm, out, out_stride, step->batch->row_count, .epilogue = epilogue};
}

// One row, after its norm. It lasts until the thread's next call.
const float *product_input(const Step *step, const Product *product, int row);

// The two halves of `multiply` for those products whose matrices are on the device.
Trip offloaded_start(const Step *step, const Product *products, int count);
void offloaded_finish(const Step *step, const Trip *trip, const Product *products, int count);

// Each team multiplies by its own shards, and its threads divide that work by cost. Every thread of
// a group must make the same call.
void multiply(const Step *step, const Product *products, int count);

// The same, but a thread computes own_columns() of every product, so it can read those at once. Not
// for a matrix on the device.
void multiply_own_columns(const Step *step, const Product *products, int count);
Range own_columns(const Step *step, const Matrix *matrix);

// Packs this thread's share of the batch's rows into `room`, as `product` would take them. They are
// whole after a barrier.
PackedRows pack_shared_rows(const Step *step, const Product *product, void *room);

// For a thread that picks its own panels of its team's shard: packs at most HEAD_ROWS rows once,
// and multiplies them by some panels of the matrix.
void multiply_pack(const Step *step, const Product *product);
void multiply_packed(const Step *step, const Product *product, Range panels);

// Writes the embeddings of the batch's tokens to the residual stream of each part that has the
// first layer. The caller waits for all threads.
void embed_batch(const Step *step);

// Fills the workspace's `rotation`. It is first read after a barrier.
void set_rotations(const Step *step);

// Goes on from the group's residual stream, maybe in the thread's own copy.
void begin_residual(Step *step);

// Where the last layer's output is, for a batch of this size.
float *final_residual(const Step *step);

// The two blocks of a layer.
typedef enum {
    BLOCK_MIXER,
    BLOCK_FFN,
} Block;

// Where a block's output goes. A part that holds whole layers adds it to the residual stream. A
// slice has only a partial sum, which it stores for the others to see.
typedef struct {
    float *rows;
    Epilogue epilogue;
} Output;

Output block_output(const Step *step, Block block);

// Waits until the residual stream holds the block's whole output.
void block_commit(const Step *step, Block block);

// Both, for a block whose output is matrix * input.
void block_finish(const Step *step, Block block, const Matrix *matrix, const float *input);

// Fills a row of the workspace's `rotation`.
void rope_angles(const AttentionConfig *attention, RopePosition position, float *rotation);
void rope_rotate(float *restrict head, const float *rotation, size_t pairs);

// What the rows of a batch do with the KV cache. Those that only store have no output.
typedef enum {
    ATTENTION_STORES = 1,
    ATTENTION_READS = 2,
    ATTENTION_DOES_BOTH = ATTENTION_STORES | ATTENTION_READS,
} AttentionUse;

// Each adds its block's output to the residual stream, and ends with a barrier.
void delta_block(const Step *step, const Layer *layer);
void attention_block(const Step *step, const Layer *layer, AttentionUse use);
void ffn_block(const Step *step, const Layer *layer);

// Takes the segment's recurrent state through its first `count` drafts, from the log.
void delta_replay(const Step *step, const Segment *segment, int count);

// Attends with the queries in `projected` to the cache, and leaves the gated result in `mixed`.
void attend_batch(const Step *step, const Layer *layer);
