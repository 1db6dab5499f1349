// What the parts of the forward pass share. Every thread runs every function here, on its own
// share of the work.
#pragma once

#include "engine/cache/cache.h"
#include "engine/model/batch.h"
#include "engine/model/workspace.h"

// One thread's view of a step.
typedef struct {
    const Model *model;
    const ModelConfig *config;
    const Kernels *kernels;
    const Cache *cache;
    const Batch *batch;
    const Workspace *shared;
    const Scratch *own;
    const Worker *worker;
} Step;

static inline void step_barrier(const Step *step) {
    pool_barrier(step->worker);
}

// This thread's even share of `count` items.
static inline Range step_share(const Step *step, int count) {
    return range_share((Range){0, count}, 1, step->worker->index, step->worker->count);
}

// A product of every row of the batch.
static inline Product product_of(const Step *step, const Matrix *matrix, const float *input,
                                 const float *norm, float *out, size_t out_stride,
                                 Epilogue epilogue) {
    return (Product){matrix, input, NULL, norm, out, out_stride, step->batch->row_count, epilogue};
}

// Each team multiplies by its own shards, and its threads divide that work by cost.
void multiply(const Step *step, const Product *products, int count);

// The same, but a thread computes own_columns() of every product, so it can read those at once.
void multiply_own_columns(const Step *step, const Product *products, int count);
Range own_columns(const Step *step, const Matrix *matrix);

// residual += matrix * input, and a barrier.
void add_to_residual(const Step *step, const Matrix *matrix, const float *input);

// Fills a row of the workspace's `rotation`.
void rope_angles(const AttentionConfig *attention, int position, float *rotation);

// Each adds its block's output to the residual stream, and ends with a barrier.
void delta_block(const Step *step, const Layer *layer);
void attention_block(const Step *step, const Layer *layer);
void dense_block(const Step *step, const Layer *layer);
void moe_block(const Step *step, const Layer *layer);

// Attends with the queries in `projected` to the cache, and leaves the gated result in `mixed`.
void attend_batch(const Step *step, const Layer *layer);
