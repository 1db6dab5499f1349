// The blocks of a layer, and the residual stream that joins them.
#pragma once

#include "engine/model/multiply.h"

// Writes the embeddings of the batch's tokens to the residual stream of each part that has the
// first layer. The caller waits for all threads.
void embed_batch(const Step *step);

// Fills the workspace's `rotation`. It is first read after a barrier.
void set_rotations(const Step *step);

// The residual stream

// Goes on from the group's residual stream, maybe in the thread's own copy.
void begin_residual(Step *step);

// Where the last layer's output is, for a batch of this size.
float *final_residual(const Step *step);

// Where a block's output goes. A part that holds whole layers adds it to the residual stream. A
// slice has only a partial sum, which it stores for the others to see.
typedef struct {
    float *rows;
    Epilogue epilogue;
} Output;

Output block_output(const Step *step, Block block);

// The product that gives a block's output.
Product output_product(const Step *step, Block block, const Matrix *matrix, const float *input);

// Waits for all of the block's output. Slices of a batch then still owe the exchange of their
// partial sums, which the next block makes as it packs each row.
void block_commit(const Step *step, Block block);
void exchange_row(const Step *step, size_t row);

// Makes any exchange that is owed, for a reader other than the same batch's next block.
void settle_residual(const Step *step);

// The blocks

// What the rows of a batch do with the KV cache. Those that only store have no output.
typedef enum {
    ATTENTION_STORES = 1,
    ATTENTION_READS = 2,
    ATTENTION_DOES_BOTH = ATTENTION_STORES | ATTENTION_READS,
} AttentionUse;

// Each ends with block_commit.
void delta_block(const Step *step, const Layer *layer);
void attention_block(const Step *step, const Layer *layer, AttentionUse use);
void ffn_block(const Step *step, const Layer *layer);

// The products with which each begins. They return how many.
int delta_inputs(const Step *step, const Layer *layer, Product products[MAX_DENSE_PRODUCTS]);
int attention_inputs(const Step *step, const Layer *layer, Product products[MAX_DENSE_PRODUCTS]);
int ffn_inputs(const Step *step, const Layer *layer, Product products[MAX_DENSE_PRODUCTS]);

// And those that end a mixer, a dense FFN and the model.
Product mixer_output(const Step *step, const Layer *layer);
Product dense_output(const Step *step, const Layer *layer);
Product head_product(const Step *step, int block);

// The end of either mixer: has `finish` complete each head's part of `mixed`, packs that, and
// multiplies. `head_cost` is about that of one call.
typedef void HeadFinisher(const Step *step, const Layer *layer, int row, Range heads);
void finish_mixer(const Step *step, const Layer *layer, int head_size, int64_t head_cost,
                  HeadFinisher *finish);

// The routed experts, and the shared one's down, once the router's logits are there.
void experts_block(const Step *step, const Layer *layer, const PackedRows *packed);

// The forms of input that they take, as products of no use but that. Returns how many.
int experts_inputs(const Step *step, const Layer *layer, Product products[2]);

// Attention

// Fills a row of the workspace's `rotation`.
void rope_angles(const AttentionConfig *attention, RopePosition position, float *rotation);
void rope_rotate(float *restrict head, const float *rotation, size_t pairs);

// Readies one row and KV head for attend_batch, a barrier before it.
void attend_reset(const Step *step, int row, int kv_head);

// Ends the phase that writes KV, and attends with the queries in `projected` to the cache.
void attend_batch(const Step *step, const Layer *layer);

// After a barrier: merges the parts of that, and leaves the gated result in `mixed`.
void attend_finish(const Step *step, const Layer *layer, int row, Range heads);

// The delta rule

// One head's q, k or v for one row of the batch, after the convolution: delta_row_floats apart. A
// value's decay and beta follow it.
static inline float *convolved_row(const Step *step, int head, int row) {
    return step->shared->convolved +
           ((size_t)head * step->batch->row_count + row) * delta_row_floats(&step->config->delta);
}

// What a draft does to one head: the same, and then its input to the convolution.
static inline float *logged_row(const Step *step, const Layer *layer, int head, int row) {
    const DeltaConfig *delta = &step->config->delta;
    const size_t heads = (size_t)layer->cache_index * delta_conv_heads(delta) + head;
    return step->shared->draft_log +
           (heads * step->config->draft_rows + row) * draft_log_floats(delta);
}

// From `projected` to `convolved`, and to the log for drafts.
void convolve_batch(const Step *step, const Layer *layer);

// Each takes the segment through its first `count` drafts, from the log: one layer's windows, and
// all of its recurrent state.
void convolve_replay(const Step *step, const Layer *layer, const Segment *segment, int count);
void delta_replay(const Step *step, const Segment *segment, int count);
