// What comes before the delta rule, once for each head of q, k and v: the causal convolution, the
// norms of q and k, and each value's decay and beta.
#include "engine/model/blocks.h"

static const float l2_epsilon = 1e-6F;

static float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

// One head of one segment.
typedef struct {
    const Step *step;
    const Layer *layer;
    const Segment *segment;
    int head;
    Range channels;
} Head;

static const float *projected_row(const Step *step, int row) {
    return step->shared->projected + row * delta_columns(&step->config->delta).stride;
}

static float *window_of(const Head *head, int slot) {
    return cache_window(head->step->cache, head->step->worker->team, slot, head->layer->cache_index,
                        head->head);
}

// Copies the inputs of some rows. Those before the segment's are in `window`.
static void copy_inputs(const Head *head, float *to, Range rows, const float *window) {
    const size_t size = range_size(head->channels);
    const int first = head->segment->rows.begin, kept = head->step->config->delta.conv_taps - 1;
    for (int row = rows.begin; row < rows.end; row++, to += size)
        counted_copy(to,
                     row < first ? window + (kept + row - first) * size
                                 : projected_row(head->step, row) + head->channels.begin,
                     size * sizeof *to);
}

// Moves the window to where the segment's state will be, and gives each snapshot its own. `before`
// is a copy of it.
static void store_windows(const Head *head, const float *before) {
    const Segment *segment = head->segment;
    const int kept = head->step->config->delta.conv_taps - 1;
    const int end = segment->rows.end - segment->drafts;
    for (int i = 0; i < segment->snapshot_count; i++) {
        const int row = snapshot_row(segment, i);
        if (row >= segment->rows.begin && row <= end)
            copy_inputs(head, window_of(head, segment->snapshots[i].slot), (Range){row - kept, row},
                        before);
    }
    copy_inputs(head, window_of(head, segment->slot), (Range){end - kept, end}, before);
}

static void finish_row(const Head *head, int row, float *out) {
    const Step *step = head->step;
    const DeltaConfig *delta = &step->config->delta;
    const int size = range_size(head->channels), value = head->head - 2 * delta->key_heads;
    if (value < 0) {
        const float scale = head->head < delta->key_heads ? 1 / sqrtf((float)size) : 1;
        step->kernels->l2_norm(out, scale, l2_epsilon, size);
        return;
    }
    const DeltaWeights *weights = &head->layer->delta;
    const DeltaColumns at = delta_columns(delta);
    const float *a = projected_row(step, row) + at.a + value, *b = a + (at.b - at.a);
    const float rate = own_copy(step, weights->decay_rate)[value];
    out[size] = expf(-rate * softplus(*a + own_copy(step, weights->dt_bias)[value]));
    out[size + 1] = sigmoid(*b);
    count_read(a, sizeof *a);
    count_read(b, sizeof *b);
    count_write(out + size, 2 * sizeof *out);
    count_work(WORK_ANGLES, 1);
}

// Only a segment's first chunk reads the window, so it writes the new one too.
static void convolve_chunk(const Head *head, Range rows) {
    const Step *step = head->step;
    const Segment *segment = head->segment;
    const DeltaConfig *delta = &step->config->delta;
    const int size = range_size(head->channels), kept = delta->conv_taps - 1;
    float *in = step->own->conv_in, *out = step->own->conv_out;
    float *window = window_of(head, segment->slot);
    const bool is_first = rows.begin == segment->rows.begin;
    if (is_first && segment->position == 0)
        counted_zero(window, sizeof *window * kept * size);
    if (is_first && is_simulated())
        core_update(interval_of(window, sizeof *window * kept * size), 0);
    copy_inputs(head, in, (Range){rows.begin - kept, rows.end}, window);
    if (is_first)
        store_windows(head, in);

    const float *taps =
        own_copy(step, head->layer->delta.conv) + head->channels.begin * delta->conv_taps;
    step->kernels->conv_silu(&(ConvArgs){out, in, taps, range_size(rows), size, delta->conv_taps});
    for (int row = rows.begin; row < rows.end; row++, out += size, in += size) {
        float *convolved = convolved_row(step, head->head, row);
        counted_copy(convolved, out, size * sizeof *out);
        finish_row(head, row, convolved);
        const int draft = row - (segment->rows.end - segment->drafts);
        if (draft < 0)
            continue;
        float *logged = logged_row(step, head->layer, head->head, segment->first_logged + draft);
        memcpy(logged, convolved, delta_row_floats(delta) * sizeof *logged);
        memcpy(logged + delta_row_floats(delta), in + kept * size, size * sizeof *logged);
    }
}

// A task is a chunk of rows, and a unit is one of the team's heads.
void convolve_batch(const Step *step, const Layer *layer) {
    const DeltaConfig *delta = &step->config->delta;
    const Range heads = step->cache->homes[step->worker->team].heads;
    const int64_t row_cost = (int64_t)(FETCH_COST * sizeof(float)) * delta->value_size;
    TaskList list = step_tasks(step, MAX_CHUNKS);
    for (int i = 0; i < step->batch->segment_count; i++) {
        const Range all = step->batch->segments[i].rows;
        for (int row = all.begin; row < all.end; row += DELTA_CHUNK) {
            const Range rows = {row, MIN(row + DELTA_CHUNK, all.end)};
            tasks_add(&list, (Task){i, rows, range_size(heads),
                                    .unit_cost = (range_size(rows) + delta->conv_taps) * row_cost});
        }
    }
    count_work(WORK_LIST, list.count);

    for (Deal deal = deal_in_team(step->worker, &list); deal_next(&deal);) {
        for (int h = heads.begin + deal.units.begin; h < heads.begin + deal.units.end; h++) {
            const Head head = {step, layer, &step->batch->segments[deal.task->id], h,
                               delta_head_channels(delta, h)};
            convolve_chunk(&head, deal.task->rows);
        }
    }
}

void convolve_replay(const Step *step, const Layer *layer, const Segment *segment, int count) {
    const DeltaConfig *delta = &step->config->delta;
    const Range own = range_share(step->cache->homes[step->worker->team].heads, 1,
                                  step->worker->rank, step->worker->team_size);
    const int kept = delta->conv_taps - 1;
    for (int h = own.begin; h < own.end; h++) {
        const size_t size = range_size(delta_head_channels(delta, h));
        float *window =
            cache_window(step->cache, step->worker->team, segment->slot, layer->cache_index, h);
        for (int i = 0; i < kept; i++) {
            const int draft = count + i - kept;
            const float *from = draft < 0
                                    ? window + (count + i) * size
                                    : logged_row(step, layer, h, segment->first_logged + draft) +
                                          delta_row_floats(delta);
            memcpy(window + i * size, from, size * sizeof *window);
        }
    }
}
