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

// Takes up to DELTA_CHUNK rows through one strip, from `projected` to `mixed`.
static void mix_chunk(const Step *step, const DeltaWeights *weights, int strip, StripState memory,
                      Range rows) {
    const Kernels *kernels = step->kernels;
    const DeltaConfig *delta = &step->config->delta;
    const DeltaColumns at = delta_columns(delta);
    const int tokens = range_size(rows), keys = delta->key_size, width = delta_strip_width(delta);
    const size_t channels = delta_strip_channels(delta), window = (delta->conv_taps - 1) * channels;
    const float *projected = step->shared->projected + rows.begin * at.stride;

    // The convolution, over the remembered inputs and the new ones.
    float *history = step->own->conv_in, *qkv = step->own->conv_out;
    memcpy(history, memory.window, window * sizeof *history);
    for (int t = 0; t < tokens; t++)
        delta_gather_strip(delta, strip, history + window + t * channels,
                           projected + t * at.stride + at.qkv);
    memcpy(memory.window, history + tokens * channels, window * sizeof *history);
    const float *taps = own_copy(step, weights->conv) + strip * delta->conv_taps * channels;
    kernels->conv_silu(&(ConvArgs){qkv, history, taps, tokens, (int)channels, delta->conv_taps});

    const int head = strip / delta->strips_per_head;
    const float rate = own_copy(step, weights->decay_rate)[head];
    const float bias = own_copy(step, weights->dt_bias)[head];
    float decay[DELTA_CHUNK], beta[DELTA_CHUNK];
    for (int t = 0; t < tokens; t++) {
        const float *row = projected + t * at.stride;
        kernels->l2_norm(qkv + t * channels, 1 / sqrtf((float)keys), l2_epsilon, keys);
        kernels->l2_norm(qkv + t * channels + keys, 1, l2_epsilon, keys);
        decay[t] = expf(-rate * softplus(row[at.a + head] + bias));
        beta[t] = sigmoid(row[at.b + head]);
    }

    const size_t out_stride = (size_t)delta->value_heads * delta->value_size;
    const DeltaArgs args = {
        .state = memory.state,
        .q = qkv,
        .k = qkv + keys,
        .v = qkv + 2 * keys,
        .decay = decay,
        .beta = beta,
        .out = step->shared->mixed + rows.begin * out_stride + strip * width,
        .stride = channels,
        .out_stride = out_stride,
        .tokens = tokens,
        .key_size = keys,
        .value_size = width,
    };
    (tokens < MIN_CHUNKED_TOKENS ? kernels->delta_recurrent : kernels->delta_chunked)(&args);
}

static void mix_rows(const Step *step, const DeltaWeights *weights, int strip, StripState memory,
                     Range rows) {
    for (int row = rows.begin; row < rows.end; row += DELTA_CHUNK)
        mix_chunk(step, weights, strip, memory, (Range){row, MIN(row + DELTA_CHUNK, rows.end)});
}

static void norm_and_gate(const Step *step, const DeltaWeights *weights, int head, Range rows) {
    const DeltaConfig *delta = &step->config->delta;
    const DeltaColumns at = delta_columns(delta);
    const int size = delta->value_size;
    for (size_t row = rows.begin; row < (size_t)rows.end; row++) {
        float *out = step->shared->mixed + (row * delta->value_heads + head) * size;
        step->kernels->rms_norm(out, out, own_copy(step, weights->norm), step->config->norm_epsilon,
                                size);
        step->kernels->gate_silu(
            out, step->shared->projected + row * at.stride + at.z + head * size, size);
    }
}

static void mix_strip(const Step *step, const Layer *layer, int segment_index, int strip) {
    const DeltaConfig *delta = &step->config->delta;
    const Segment *segment = &step->batch->segments[segment_index];
    const StripState memory =
        cache_state(step->cache, step->worker->team, segment->slot, layer->cache_index, strip);
    if (segment->position == 0)
        memset(memory.state, 0, step->cache->strip_bytes);

    // Snapshots are taken in passing, so they cut only this loop short, and not the batch.
    Range rows = segment->rows;
    for (int i = 0; i < segment->snapshot_count; i++) {
        const Snapshot *snapshot = &segment->snapshots[i];
        const int row = segment->rows.begin + snapshot->position - segment->position;
        if (row < rows.begin || row > rows.end)
            continue;
        mix_rows(step, &layer->delta, strip, memory, (Range){rows.begin, row});
        rows.begin = row;
        const StripState copy =
            cache_state(step->cache, step->worker->team, snapshot->slot, layer->cache_index, strip);
        memcpy(copy.state, memory.state, step->cache->strip_bytes);
    }
    mix_rows(step, &layer->delta, strip, memory, rows);

    // The norm needs the whole head, so it falls to whoever finishes the head's last strip.
    const int head = strip / delta->strips_per_head;
    atomic_int *done = &step->shared->strips_done[segment_index * delta->value_heads + head];
    if (delta->strips_per_head > 1) {
        if (atomic_fetch_add(done, 1) + 1 < delta->strips_per_head)
            return;
        atomic_store(done, 0);
    }
    norm_and_gate(step, &layer->delta, head, segment->rows);
}

// Fetching a strip's state from memory takes about as long as computing three tokens.
static int64_t strip_cost(const Segment *segment) {
    return range_size(segment->rows) + 3;
}

static void mix_batch(const Step *step, const Layer *layer) {
    const Batch *batch = step->batch;
    const Range strips = step->cache->homes[step->worker->team].strips;
    int64_t total = 0;
    for (int i = 0; i < batch->segment_count; i++)
        total += range_size(strips) * strip_cost(&batch->segments[i]);

    Share share = share_of(total, step->worker->rank, step->worker->team_size);
    for (int i = 0; i < batch->segment_count; i++) {
        const Range own = share_next(&share, range_size(strips), strip_cost(&batch->segments[i]));
        for (int strip = own.begin; strip < own.end; strip++)
            mix_strip(step, layer, i, strips.begin + strip);
    }
}

void delta_block(const Step *step, const Layer *layer) {
    const DeltaWeights *weights = &layer->delta;
    const DeltaColumns at = delta_columns(&step->config->delta);
    const float *x = step->residual, *norm = own_copy(step, layer->mixer_norm);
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

    block_finish(step, BLOCK_MIXER, &weights->out, step->shared->mixed);
}
