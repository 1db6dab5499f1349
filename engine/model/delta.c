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

// Up to DELTA_CHUNK tokens on their way into one strip.
typedef struct {
    int strip, tokens;
    float *inputs; // [tokens][delta_strip_channels], in the thread's `conv_in`
    float decay[DELTA_CHUNK], beta[DELTA_CHUNK];
    const void *next; // the strip that this thread takes next, or NULL
} Chunk;

static void chunk_start(Chunk *chunk, const Step *step, int strip, int tokens) {
    const DeltaConfig *delta = &step->config->delta;
    chunk->strip = strip;
    chunk->tokens = tokens;
    chunk->inputs = step->own->conv_in + (delta->conv_taps - 1) * delta_strip_channels(delta);
}

static void gather_chunk(Chunk *chunk, const Step *step, const DeltaWeights *weights, int strip,
                         Range rows) {
    const DeltaConfig *delta = &step->config->delta;
    const DeltaColumns at = delta_columns(delta);
    const int head = strip / delta->strips_per_head;
    const float rate = own_copy(step, weights->decay_rate)[head];
    const float bias = own_copy(step, weights->dt_bias)[head];
    chunk_start(chunk, step, strip, range_size(rows));
    for (int t = 0; t < chunk->tokens; t++) {
        const float *row = step->shared->projected + (rows.begin + t) * at.stride;
        delta_gather_strip(delta, strip, chunk->inputs + t * delta_strip_channels(delta),
                           row + at.qkv);
        const size_t keys = delta->key_size, width = delta_strip_width(delta);
        const int key_head = strip / (delta_strips(delta) / delta->key_heads);
        count_read(row + key_head * keys, keys * sizeof *row);
        count_read(row + (delta->key_heads + key_head) * keys, keys * sizeof *row);
        count_read(row + 2 * keys * delta->key_heads + strip * width, width * sizeof *row);
        count_read(row + at.a + head, sizeof *row);
        count_read(row + at.b + head, sizeof *row);
        count_work(WORK_COPY, delta_strip_channels(delta) * sizeof *row);
        count_work(WORK_ANGLES, 1);
        chunk->decay[t] = expf(-rate * softplus(row[at.a + head] + bias));
        chunk->beta[t] = sigmoid(row[at.b + head]);
    }
}

static void run_chunk(const Step *step, const DeltaWeights *weights, const Chunk *chunk,
                      StripState memory, float *out, size_t out_stride) {
    const Kernels *kernels = step->kernels;
    const DeltaConfig *delta = &step->config->delta;
    const int tokens = chunk->tokens, keys = delta->key_size;
    const size_t channels = delta_strip_channels(delta), window = (delta->conv_taps - 1) * channels;

    // The convolution, over the remembered inputs and the new ones.
    float *history = step->own->conv_in, *qkv = step->own->conv_out;
    memcpy(history, memory.window, window * sizeof *history);
    memcpy(memory.window, history + tokens * channels, window * sizeof *history);
    if (is_simulated() && tokens == 1)
        core_update(span_of(memory.window, window * sizeof *history), 0);
    const float *taps = own_copy(step, weights->conv) + chunk->strip * delta->conv_taps * channels;
    kernels->conv_silu(&(ConvArgs){qkv, history, taps, tokens, (int)channels, delta->conv_taps});
    for (int t = 0; t < tokens; t++) {
        kernels->l2_norm(qkv + t * channels, 1 / sqrtf((float)keys), l2_epsilon, keys);
        kernels->l2_norm(qkv + t * channels + keys, 1, l2_epsilon, keys);
    }

    DeltaArgs args = {
        .state = memory.state,
        .q = qkv,
        .k = qkv + keys,
        .v = qkv + 2 * keys,
        .decay = chunk->decay,
        .beta = chunk->beta,
        .stride = channels,
        .out_stride = out_stride,
        .tokens = tokens,
        .key_size = keys,
        .value_size = delta_strip_width(delta),
        .next = chunk->next,
        .next_bytes = step->cache->strip_bytes,
    };
    args.out = out;
    (tokens < MIN_CHUNKED_TOKENS ? kernels->delta_recurrent : kernels->delta_chunked)(&args);
}

// From `projected` to `mixed`. It leaves the last chunk in `chunk`.
static void mix_rows(const Step *step, const DeltaWeights *weights, int strip, StripState memory,
                     Range rows, Chunk *chunk) {
    const DeltaConfig *delta = &step->config->delta;
    const size_t stride = (size_t)delta->value_heads * delta->value_size;
    for (int row = rows.begin; row < rows.end; row += DELTA_CHUNK) {
        gather_chunk(chunk, step, weights, strip, (Range){row, MIN(row + DELTA_CHUNK, rows.end)});
        run_chunk(step, weights, chunk, memory,
                  step->shared->mixed + row * stride + strip * delta_strip_width(delta), stride);
    }
}

// Drafts. A state cannot be rewound, so they go through a copy of each strip, which stays in the
// core's cache. The log holds what they would do to the strip itself, in a fortieth of its size.

static float *log_entry(const Step *step, const Layer *layer, int row, int strip) {
    const DeltaConfig *delta = &step->config->delta;
    const size_t layers = step->config->layers_of_kind[LAYER_DELTA];
    return step->shared->draft_log +
           ((row * layers + layer->cache_index) * delta_strips(delta) + strip) *
               draft_log_floats(delta);
}

static void try_drafts(const Step *step, const Layer *layer, const Segment *segment, int strip,
                       StripState memory) {
    const DeltaConfig *delta = &step->config->delta;
    const size_t channels = delta_strip_channels(delta);
    float *copy = memcpy(step->own->trial_state, memory.state, step->cache->strip_bytes);
    Chunk chunk = {0};
    mix_rows(step, &layer->delta, strip, (StripState){copy, copy + delta_state_floats(delta)},
             (Range){segment->rows.end - segment->drafts, segment->rows.end}, &chunk);
    for (int t = 0; t < chunk.tokens; t++) {
        float *entry = log_entry(step, layer, segment->first_logged + t, strip);
        memcpy(entry, chunk.inputs + t * channels, channels * sizeof *entry);
        entry[channels] = chunk.decay[t];
        entry[channels + 1] = chunk.beta[t];
    }
}

static void replay_strip(const Step *step, const Layer *layer, const Segment *segment, int count,
                         int strip) {
    const size_t channels = delta_strip_channels(&step->config->delta);
    Chunk chunk = {0};
    chunk_start(&chunk, step, strip, count);
    for (int t = 0; t < count; t++) {
        const float *entry = log_entry(step, layer, segment->first_logged + t, strip);
        memcpy(chunk.inputs + t * channels, entry, channels * sizeof *entry);
        chunk.decay[t] = entry[channels];
        chunk.beta[t] = entry[channels + 1];
    }
    const StripState memory =
        cache_state(step->cache, step->worker->team, segment->slot, layer->cache_index, strip);
    run_chunk(step, &layer->delta, &chunk, memory, step->own->trial_state, // an output to discard
              delta_strip_width(&step->config->delta));
}

void delta_replay(const Step *step, const Segment *segment, int count) {
    const Range strips = step->cache->homes[step->worker->team].strips;
    const int64_t total = range_size(strips) * step->config->layers_of_kind[LAYER_DELTA];
    Share share = share_of(total, step->worker->rank, step->worker->team_size);
    for (int i = 0; i < step->config->layer_count && count > 0; i++) {
        const Layer *layer = &step->shared->part->layers[i];
        const Range own =
            share_next(&share, layer->kind == LAYER_DELTA ? range_size(strips) : 0, 1);
        for (int strip = own.begin; strip < own.end; strip++)
            replay_strip(step, layer, segment, count, strips.begin + strip);
    }
}

// The block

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

static void mix_strip(const Step *step, const Layer *layer, int segment_index, int strip,
                      bool is_last) {
    const DeltaConfig *delta = &step->config->delta;
    const Segment *segment = &step->batch->segments[segment_index];
    const StripState memory =
        cache_state(step->cache, step->worker->team, segment->slot, layer->cache_index, strip);
    if (segment->position == 0)
        memset(memory.state, 0, step->cache->strip_bytes);

    // Snapshots are taken in passing, so they cut only this loop short, and not the batch.
    Range rows = {segment->rows.begin, segment->rows.end - segment->drafts};
    Chunk chunk = {.next = is_last ? NULL : (char *)memory.state + step->cache->strip_bytes};
    for (int i = 0; i < segment->snapshot_count; i++) {
        const Snapshot *snapshot = &segment->snapshots[i];
        const int row = segment->rows.begin + snapshot->position - segment->position;
        if (row < rows.begin || row > rows.end)
            continue;
        mix_rows(step, &layer->delta, strip, memory, (Range){rows.begin, row}, &chunk);
        rows.begin = row;
        const StripState copy =
            cache_state(step->cache, step->worker->team, snapshot->slot, layer->cache_index, strip);
        memcpy(copy.state, memory.state, step->cache->strip_bytes);
    }
    mix_rows(step, &layer->delta, strip, memory, rows, &chunk);
    if (segment->drafts > 0)
        try_drafts(step, layer, segment, strip, memory);

    // The norm needs the whole head, so it falls to whoever finishes the head's last strip.
    const int head = strip / delta->strips_per_head;
    atomic_int *done = &step->shared->strips_done[segment_index * delta->value_heads + head];
    if (delta->strips_per_head > 1) {
        if (is_simulated())
            core_synchronize();
        count_work(WORK_ATOMIC, 1);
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
            mix_strip(step, layer, i, strips.begin + strip, strip + 1 == own.end);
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
    step_barrier(step, PHASE_MIXER_INPUT);

    mix_batch(step, layer);
    step_barrier(step, PHASE_DELTA_RULE);

    block_finish(step, BLOCK_MIXER, &weights->out, step->shared->mixed);
}
