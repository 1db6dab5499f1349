#include "engine/model/split_kv.h"

#include "engine/model/blocks.h"

enum {
    INVARIANT_RUN = 4 // shorter ones would cost a prompt more in merging
};

Queries queries_of(const Step *step, const Segment *segment, int kv_head, int row) {
    const int group = query_group(step), most_rows = MAX_QUERIES / group;
    const int first = row - (row - segment->rows.begin) % most_rows;
    const Range rows = {first, MIN(first + most_rows, segment->rows.end)};
    const int rows_before = segment->rows.begin * step->config->attention.kv_heads +
                            kv_head * range_size(segment->rows) + first - segment->rows.begin;
    return (Queries){segment, kv_head, rows, range_size(rows) * group, rows_before * group};
}

const float *projected_query(const Step *step, int row, int head) {
    const AttentionColumns at = attention_columns(&step->config->attention);
    return step->shared->projected + row * at.stride + at.q +
           head * query_span(&step->config->attention);
}

// The fewest for each head with which the threads get about equal shares.
static int splits_for_threads(int threads, int heads) {
    int splits = MAX(threads / heads, 1);
    while (threads < 4 * heads && splits * heads % threads != 0)
        splits++;
    return splits;
}

KvSplits kv_splits(const Step *step) {
    const AttentionConfig *attention = &step->config->attention;
    if (step->config->is_deterministic) {
        const int each = CEIL_DIV(INVARIANT_SPLITS, step->worker->group_size);
        const int queries = step->batch->row_count * attention->query_heads;
        return (KvSplits){INVARIANT_SPLITS,
                          INVARIANT_RUN,
                          .spans_teams = true,
                          .is_whole =
                              each * queries > kept_queries(step->config, step->worker->group_size),
                          .parts_a_thread = each,
                          .stride = queries};
    }
    if (batch_is_lone_reply(step->batch))
        return (KvSplits){splits_for_threads(step->worker->team_size, attention->kv_heads), 1,
                          .parts_a_thread = 1};
    return (KvSplits){.run = 1, .parts_a_thread = ATTENTION_CHUNKS, .stride = MAX_QUERIES};
}

Softmax softmax_at(const Step *step, float *memory, int queries) {
    float *maxima = memory + queries * step->config->attention.head_size;
    return (Softmax){memory, maxima, maxima + queries};
}

void softmax_clear(const Step *step, Softmax softmax, int queries) {
    counted_zero(softmax.sums, sizeof(float) * queries * step->config->attention.head_size);
    for (int i = 0; i < queries; i++) {
        softmax.maxima[i] = NO_SCORE;
        softmax.totals[i] = 0;
    }
}

void softmax_merge(const Step *step, Softmax running, int query, Softmax part, int part_query) {
    const int size = step->config->attention.head_size;
    float *sums = running.sums + query * size, *maximum = &running.maxima[query];
    float weight = 1;
    if (part.maxima[part_query] > *maximum) {
        const float fade = expf(*maximum - part.maxima[part_query]);
        for (int i = 0; i < size && running.totals[query] > 0; i++)
            sums[i] *= fade;
        running.totals[query] *= fade;
        *maximum = part.maxima[part_query];
    } else {
        weight = expf(part.maxima[part_query] - *maximum);
    }
    step->kernels->add_scaled(sums, part.sums + part_query * size, weight, size);
    running.totals[query] += weight * part.totals[part_query];
    count_read(&part.maxima[part_query], sizeof(float));
    count_read(&part.totals[part_query], sizeof(float));
    count_work(WORK_ANGLES, 1);
}

// A task's mask says which parts it has.
static _Atomic uint64_t *mask_of(const Step *step, int row, int kv_head) {
    const size_t task = (size_t)row * step->config->attention.kv_heads + kv_head;
    return step->shared->part_masks + task * part_mask_words(step->worker->group_size);
}

void attend_reset(const Step *step, int row, int kv_head) {
    _Atomic uint64_t *mask = mask_of(step, row, kv_head);
    for (size_t i = 0; i < part_mask_words(step->worker->group_size); i++)
        atomic_store_explicit(&mask[i], 0, memory_order_relaxed);
}

static Softmax part_of(const Step *step, const KvSplits *splits, const Queries *queries, int part) {
    const size_t before = part % splits->parts_a_thread * splits->stride + queries->before;
    return softmax_at(step,
                      step->shared->scratch[part / splits->parts_a_thread].softmax_parts +
                          before * softmax_floats(&step->config->attention),
                      queries->count);
}

Softmax claim_part(const Step *step, const KvSplits *splits, const Queries *queries, int part) {
    atomic_fetch_or_explicit(&mask_of(step, queries->rows.begin, queries->kv_head)[part / 64],
                             UINT64_C(1) << part % 64, memory_order_relaxed);
    count_work(WORK_ATOMIC, 1);
    return part_of(step, splits, queries, part);
}

static void merge_query(const Step *step, const KvSplits *splits, const Queries *queries, int query,
                        float *out) {
    const _Atomic uint64_t *mask = mask_of(step, queries->rows.begin, queries->kv_head);
    const Softmax merged = softmax_at(step, step->own->softmax, 1);
    softmax_clear(step, merged, 1);
    for (int word = 0; word < (int)part_mask_words(step->worker->group_size); word++)
        for (uint64_t parts = atomic_load_explicit(&mask[word], memory_order_relaxed); parts;
             parts &= parts - 1)
            softmax_merge(step, merged, 0,
                          part_of(step, splits, queries, 64 * word + __builtin_ctzll(parts)),
                          query);
    const int size = step->config->attention.head_size;
    counted_zero(out, size * sizeof *out);
    step->kernels->add_scaled(out, merged.sums, 1 / *merged.totals, size);
}

void attend_finish(const Step *step, const Layer *layer, int row, Range heads) {
    (void)layer;
    const AttentionConfig *attention = &step->config->attention;
    const Segment *segment = batch_segment_of(step->batch, row);
    const KvSplits splits = kv_splits(step);
    const int size = attention->head_size, group = query_group(step);
    for (int head = heads.begin; head < heads.end; head++) {
        const Queries queries = queries_of(step, segment, head / group, row);
        float *out = step->shared->mixed + ((size_t)row * attention->query_heads + head) * size;
        merge_query(step, &splits, &queries, (row - queries.rows.begin) * group + head % group,
                    out);
        if (attention->gated)
            step->kernels->gate_sigmoid(out, projected_query(step, row, head) + size, size);
    }
}
