// The gated delta mixer.
#include "engine/model/share.h"
#include "engine/model/step.h"

enum {
    MIN_CHUNKED_TOKENS = 8, // fewer are faster one by one
};

static const float l2_epsilon = 1e-6F;

static float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

// Takes up to DELTA_CHUNK rows through one value head, from `projected` to `mixed`.
static void mix_chunk(const Step *step, const DeltaWeights *weights, int head, HeadState memory,
                      Range rows) {
    const Kernels *kernels = step->kernels;
    const DeltaConfig *delta = &step->config->delta;
    const DeltaColumns at = delta_columns(delta);
    const int tokens = range_size(rows), keys = delta->key_size, values = delta->value_size;
    const size_t channels = delta_head_channels(delta), window = (delta->conv_taps - 1) * channels;
    const float *projected = step->shared->projected + rows.begin * at.stride;

    // The convolution, over the remembered inputs and the new ones.
    float *history = step->own->conv_in, *qkv = step->own->conv_out;
    memcpy(history, memory.window, window * sizeof *history);
    for (int t = 0; t < tokens; t++)
        delta_gather_head(delta, head, history + window + t * channels,
                          projected + t * at.stride + at.qkv);
    memcpy(memory.window, history + tokens * channels, window * sizeof *history);
    kernels->conv_silu(&(ConvArgs){qkv, history, weights->conv + head * delta->conv_taps * channels,
                                   tokens, (int)channels, delta->conv_taps});

    float decay[DELTA_CHUNK], beta[DELTA_CHUNK];
    for (int t = 0; t < tokens; t++) {
        const float *row = projected + t * at.stride;
        kernels->l2_norm(qkv + t * channels, 1 / sqrtf((float)keys), l2_epsilon, keys);
        kernels->l2_norm(qkv + t * channels + keys, 1, l2_epsilon, keys);
        decay[t] =
            expf(-weights->decay_rate[head] * softplus(row[at.a + head] + weights->dt_bias[head]));
        beta[t] = sigmoid(row[at.b + head]);
    }

    const size_t out_stride = (size_t)delta->value_heads * values;
    const DeltaArgs args = {
        .state = memory.state,
        .q = qkv,
        .k = qkv + keys,
        .v = qkv + 2 * keys,
        .decay = decay,
        .beta = beta,
        .out = step->shared->mixed + rows.begin * out_stride + head * values,
        .stride = channels,
        .out_stride = out_stride,
        .tokens = tokens,
        .key_size = keys,
        .value_size = values,
    };
    (tokens < MIN_CHUNKED_TOKENS ? kernels->delta_recurrent : kernels->delta_chunked)(&args);

    for (int t = 0; t < tokens; t++) {
        float *out = args.out + t * out_stride;
        kernels->rms_norm(out, out, weights->norm, step->config->norm_epsilon, values);
        kernels->gate_silu(out, projected + t * at.stride + at.z + head * values, values);
    }
}

static void mix_head(const Step *step, const Layer *layer, const Segment *segment, int head) {
    const DeltaConfig *delta = &step->config->delta;
    const HeadState memory = cache_state(step->cache, segment->slot, layer->cache_index, head);
    if (segment->position == 0) {
        memset(memory.state, 0, sizeof(float) * delta->key_size * delta->value_size);
        memset(memory.window, 0,
               sizeof(float) * (delta->conv_taps - 1) * delta_head_channels(delta));
    }
    for (int row = segment->rows.begin; row < segment->rows.end; row += DELTA_CHUNK)
        mix_chunk(step, &layer->delta, head, memory,
                  (Range){row, MIN(row + DELTA_CHUNK, segment->rows.end)});
}

// Fetching a head's state from memory takes about as long as computing three tokens.
static int64_t head_cost(const Segment *segment) {
    return range_size(segment->rows) + 3;
}

static void mix_batch(const Step *step, const Layer *layer) {
    const Batch *batch = step->batch;
    const int heads = step->config->delta.value_heads;
    int64_t total = 0;
    for (int i = 0; i < batch->segment_count; i++)
        total += heads * head_cost(&batch->segments[i]);

    Share share = share_of(total, step->worker->index, step->worker->count);
    for (int i = 0; i < batch->segment_count; i++) {
        const Range own = share_next(&share, heads, head_cost(&batch->segments[i]));
        for (int head = own.begin; head < own.end; head++)
            mix_head(step, layer, &batch->segments[i], head);
    }
}

void delta_block(const Step *step, const Layer *layer) {
    const DeltaWeights *weights = &layer->delta;
    const DeltaColumns at = delta_columns(&step->config->delta);
    const float *x = step->shared->residual, *norm = layer->mixer_norm;
    float *out = step->shared->projected;

    const Product projections[] = {
        product_of(step, &weights->qkv, x, norm, out + at.qkv, at.stride, EPILOGUE_STORE),
        product_of(step, &weights->z, x, norm, out + at.z, at.stride, EPILOGUE_STORE),
        product_of(step, &weights->a, x, norm, out + at.a, at.stride, EPILOGUE_STORE),
        product_of(step, &weights->b, x, norm, out + at.b, at.stride, EPILOGUE_STORE),
    };
    multiply(step, projections, COUNT_OF(projections));
    step_barrier(step);

    mix_batch(step, layer);
    step_barrier(step);

    add_to_residual(step, &weights->out, step->shared->mixed);
}
