// The gated delta mixer. convolve.c makes its q, k and v.
#include "engine/model/blocks.h"
#include "engine/model/prefetch.h"

enum {
    MIN_CHUNKED_TOKENS = 8, // fewer are faster one by one
};

// Where a strip's tokens come from, and where their outputs go.
typedef struct {
    const float *q, *k, *v; // whole heads
    size_t stride;
    int column; // the strip's first
    float *out;
    size_t out_stride;
    const void *next; // the state that this thread takes next, or NULL
    bool are_drafts;  // which get the bits of single tokens
} Tokens;

typedef struct {
    int q, k, v;
} Heads;

static Heads heads_of(const DeltaConfig *delta, int strip) {
    const int value = strip / delta->strips_per_head;
    const int key = value / (delta->value_heads / delta->key_heads);
    return (Heads){key, delta->key_heads + key, 2 * delta->key_heads + value};
}

static int strip_column(const DeltaConfig *delta, int strip) {
    return strip % delta->strips_per_head * delta_strip_width(delta);
}

static void run_rows(const Step *step, const Tokens *tokens, Range rows, float *state) {
    const DeltaConfig *delta = &step->config->delta;
    for (int row = rows.begin; row < rows.end; row += DELTA_CHUNK) {
        const size_t at = row * tokens->stride;
        const int count = MIN(DELTA_CHUNK, rows.end - row);
        float decay[DELTA_CHUNK], beta[DELTA_CHUNK];
        for (int t = 0; t < count; t++) {
            const float *gates = tokens->v + at + t * tokens->stride + delta->value_size;
            count_read(gates, 2 * sizeof *gates);
            decay[t] = gates[0];
            beta[t] = gates[1];
        }
        DeltaArgs args = {
            .q = tokens->q + at,
            .k = tokens->k + at,
            .v = tokens->v + at + tokens->column,
            .decay = decay,
            .beta = beta,
            .out = tokens->out + row * tokens->out_stride,
            .stride = tokens->stride,
            .out_stride = tokens->out_stride,
            .tokens = count,
            .key_size = delta->key_size,
            .value_size = delta_strip_width(delta),
            .next = tokens->next,
            .next_bytes = step->cache->strip_bytes,
        };
        args.state = state;
        const Kernels *kernels = step->kernels;
        (count < MIN_CHUNKED_TOKENS || tokens->are_drafts ? kernels->delta_recurrent
                                                          : kernels->delta_chunked)(&args);
    }
}

static float *state_of(const Step *step, const Layer *layer, int slot, int strip) {
    return cache_state(step->cache, step->worker->team, slot, layer->cache_index, strip);
}

// From `convolved` to `mixed`.
static void mix_strip(const Step *step, const Layer *layer, const Segment *segment, int strip,
                      bool is_last) {
    const DeltaConfig *delta = &step->config->delta;
    const size_t bytes = step->cache->strip_bytes;
    float *state = state_of(step, layer, segment->slot, strip);
    if (segment->position == 0)
        counted_zero(state, bytes);
    const Heads heads = heads_of(delta, strip);
    Tokens tokens = {
        .q = convolved_row(step, heads.q, 0),
        .k = convolved_row(step, heads.k, 0),
        .v = convolved_row(step, heads.v, 0),
        .stride = delta_row_floats(delta),
        .column = strip_column(delta, strip),
        .out = step->shared->mixed + strip * delta_strip_width(delta),
        .out_stride = (size_t)delta->value_heads * delta->value_size,
        .next = is_last ? NULL : (char *)state + bytes,
    };

    // Snapshots are taken in passing, so they cut only this loop short, and not the batch.
    Range rows = {segment->rows.begin, segment->rows.end - segment->drafts};
    for (int i = 0; i < segment->snapshot_count; i++) {
        const int row = snapshot_row(segment, i);
        if (row < rows.begin || row > rows.end)
            continue;
        run_rows(step, &tokens, (Range){rows.begin, row}, state);
        rows.begin = row;
        memcpy(state_of(step, layer, segment->snapshots[i].slot, strip), state, bytes);
    }
    run_rows(step, &tokens, rows, state);

    // A state cannot be rewound, so drafts go through a copy, which stays in the core's cache.
    tokens.next = NULL;
    tokens.are_drafts = true;
    if (segment->drafts > 0)
        run_rows(step, &tokens, (Range){rows.end, segment->rows.end},
                 memcpy(step->own->trial_state, state, bytes));
}

// A task is a segment, and a unit is one of the team's strips.
static void mix_batch(const Step *step, const Layer *layer) {
    const Batch *batch = step->batch;
    const Range strips = step->cache->homes[step->worker->team].strips;
    TaskList list = step_tasks(step, MAX_CHUNKS);
    for (int i = 0; i < batch->segment_count; i++) {
        // Reading a state and writing it back takes about as long as computing three tokens.
        const int64_t cost = (range_size(batch->segments[i].rows) + 3) * step->cache->strip_bytes;
        tasks_add(&list, (Task){i, .units = range_size(strips), .unit_cost = 2 * cost / 3});
    }
    count_work(WORK_LIST, list.count);
    Deal first = deal_own_stretch(step->worker, &list);
    if (deal_next(&first))
        prefetch_next(step, interval_of(state_of(step, layer, batch->segments[first.task->id].slot,
                                                 strips.begin + first.units.begin),
                                        range_size(first.units) * step->cache->strip_bytes));
    step_barrier(step, PHASE_CONVOLUTION);

    for (Deal deal = deal_in_team(step->worker, &list); deal_next(&deal);)
        for (int strip = deal.units.begin; strip < deal.units.end; strip++)
            mix_strip(step, layer, &batch->segments[deal.task->id], strips.begin + strip,
                      strip + 1 == deal.units.end);
}

static void replay_strip(const Step *step, const Layer *layer, const Segment *segment, int count,
                         int strip, bool is_last) {
    const DeltaConfig *delta = &step->config->delta;
    const Heads heads = heads_of(delta, strip);
    float *state = state_of(step, layer, segment->slot, strip);
    const Tokens tokens = {
        .q = logged_row(step, layer, heads.q, segment->first_logged),
        .k = logged_row(step, layer, heads.k, segment->first_logged),
        .v = logged_row(step, layer, heads.v, segment->first_logged),
        .stride = draft_log_floats(delta),
        .column = strip_column(delta, strip),
        .out = step->own->conv_out, // to be discarded
        .out_stride = delta_strip_width(delta),
        .next = is_last ? NULL : (char *)state + step->cache->strip_bytes,
        .are_drafts = true,
    };
    assert(count <= DELTA_CHUNK);
    run_rows(step, &tokens, (Range){0, count}, state);
}

void delta_replay(const Step *step, const Segment *segment, int count) {
    const Layer *layers = step->shared->part->layers;
    const Range strips = step->cache->homes[step->worker->team].strips;
    TaskList list = step_tasks(step, 0);
    for (int i = 0; i < step->config->layer_count && count > 0; i++) {
        if (layers[i].kind != LAYER_DELTA)
            continue;
        convolve_replay(step, &layers[i], segment, count);
        tasks_add(&list, (Task){i, .units = range_size(strips), .unit_cost = 1});
    }
    for (Deal deal = deal_in_team(step->worker, &list); deal_next(&deal);)
        for (int strip = deal.units.begin; strip < deal.units.end; strip++)
            replay_strip(step, &layers[deal.task->id], segment, count, strips.begin + strip,
                         strip + 1 == deal.units.end);
}

static void norm_and_gate(const Step *step, const Layer *layer, int row, Range heads) {
    const DeltaConfig *delta = &step->config->delta;
    const DeltaColumns at = delta_columns(delta);
    const int size = delta->value_size;
    for (int head = heads.begin; head < heads.end; head++) {
        float *out = step->shared->mixed + ((size_t)row * delta->value_heads + head) * size;
        step->kernels->rms_norm(out, out, own_copy(step, layer->delta.norm),
                                step->config->norm_epsilon, size);
        step->kernels->gate_silu(
            out, step->shared->projected + row * at.stride + at.z + head * size, size);
    }
}

int delta_inputs(const Step *step, const Layer *layer, Product products[MAX_DENSE_PRODUCTS]) {
    const DeltaWeights *weights = &layer->delta;
    const DeltaColumns at = delta_columns(&step->config->delta);
    const float *x = step->residual, *norm = own_copy(step, layer->mixer_norm);
    float *out = step->shared->projected;
    products[0] = product_of(step, &weights->qkv, x, norm, out + at.qkv, at.stride, EPILOGUE_STORE);
    products[1] = product_of(step, &weights->z, x, norm, out + at.z, at.stride, EPILOGUE_STORE);
    products[2] = product_of(step, &weights->a, x, norm, out + at.a, at.stride, EPILOGUE_STORE);
    products[3] = product_of(step, &weights->b, x, norm, out + at.b, at.stride, EPILOGUE_STORE);
    return 4;
}

void delta_block(const Step *step, const Layer *layer) {
    Product products[MAX_DENSE_PRODUCTS];
    const int count = delta_inputs(step, layer, products);
    const PackedRows packed = pack_input(step, products, count);
    prefetch_reach(step, layer, WEIGHTS_MIXER_INPUT);
    multiply(step, products, count, &packed, PHASE_MIXER_INPUT);
    step_barrier(step, PHASE_MIXER_INPUT);

    convolve_batch(step, layer);
    mix_batch(step, layer);
    step_barrier(step, PHASE_DELTA_RULE);

    const int size = step->config->delta.value_size;
    finish_mixer(step, layer, size, (int64_t)(3 * FETCH_COST * sizeof(float)) * size,
                 norm_and_gate);
}
