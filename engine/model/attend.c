// Causal attention over paged KV. A task is one KV head with all its query heads, for a few tokens
// of one segment. Each team takes the task's pages that live on it, and may divide them further, so
// one long sequence keeps every node busy. The parts are then merged head by head.
#include "engine/model/blocks.h"
#include "engine/model/prefetch.h"

// A task's queries. Query i is head i % group of row i / group.
typedef struct {
    const Segment *segment;
    int kv_head;
    Range rows;
    int count;
    int before; // in the order of tasks
} Queries;

// The running softmax of a task's queries over some of its pages, as in AttendArgs.
typedef struct {
    float *sums, *maxima, *totals;
} Softmax;

static int group_size(const Step *step) {
    return step->config->attention.query_heads / step->config->attention.kv_heads;
}

// Of the task that has this row.
static Queries queries_of(const Step *step, const Segment *segment, int kv_head, int row) {
    const int group = group_size(step), most_rows = MAX_QUERIES / group;
    const int first = row - (row - segment->rows.begin) % most_rows;
    const Range rows = {first, MIN(first + most_rows, segment->rows.end)};
    const int rows_before = segment->rows.begin * step->config->attention.kv_heads +
                            kv_head * range_size(segment->rows) + first - segment->rows.begin;
    return (Queries){segment, kv_head, rows, range_size(rows) * group, rows_before * group};
}

static Queries task_queries(const Step *step, const Task *task) {
    const int heads = step->config->attention.kv_heads;
    return queries_of(step, &step->batch->segments[task->id / heads], task->id % heads,
                      task->rows.begin);
}

// The query's values in `projected`. Its gate follows them.
static const float *projected_query(const Step *step, int row, int head) {
    const AttentionColumns at = attention_columns(&step->config->attention);
    return step->shared->projected + row * at.stride + at.q +
           head * query_span(&step->config->attention);
}

// Parts. Each chunk of a group's work may have one of each task, and a task's mask says which do.

static _Atomic uint64_t *mask_of(const Step *step, int row, int kv_head) {
    const size_t task = (size_t)row * step->config->attention.kv_heads + kv_head;
    return step->shared->part_masks + task * part_mask_words(step->worker->group_size);
}

void attend_reset(const Step *step, int row, int kv_head) {
    _Atomic uint64_t *mask = mask_of(step, row, kv_head);
    for (size_t i = 0; i < part_mask_words(step->worker->group_size); i++)
        atomic_store_explicit(&mask[i], 0, memory_order_relaxed);
}

static Softmax part_of(const Step *step, const Queries *queries, int chunk) {
    const AttentionConfig *attention = &step->config->attention;
    const size_t before = chunk % ATTENTION_CHUNKS * MAX_QUERIES + queries->before;
    float *sums = step->shared->scratch[chunk / ATTENTION_CHUNKS].softmax_parts +
                  before * softmax_floats(attention);
    float *maxima = sums + queries->count * attention->head_size;
    return (Softmax){sums, maxima, maxima + queries->count};
}

// Pages

static bool is_own_page(const Step *step, const Segment *segment, int page) {
    return cache_page_team(step->cache, segment->pages[page]) == step->worker->team;
}

// Of the team's pages from `page` on, the one that has `skipped` before it. There must be one.
static int own_page_from(const Step *step, const Segment *segment, int page, int skipped) {
    while (!is_own_page(step, segment, page) || skipped-- > 0)
        page++;
    return page;
}

static HeadPage head_page(const Step *step, const Layer *layer, const Queries *queries, int page) {
    return cache_page(step->cache, queries->segment->pages[page], layer->cache_index,
                      queries->kv_head);
}

static void start_softmax(const Step *step, const Queries *queries, const Softmax *softmax) {
    const int size = step->config->attention.head_size, group = group_size(step);
    counted_zero(step->own->queries, sizeof(float) * queries->count * size);
    counted_zero(softmax->sums, sizeof(float) * queries->count * size);
    for (int i = 0; i < queries->count; i++) {
        const float *query = projected_query(step, queries->rows.begin + i / group,
                                             queries->kv_head * group + i % group);
        step->kernels->add_scaled(step->own->queries + i * size, query,
                                  step->config->attention.scale, size);
        softmax->maxima[i] = NO_SCORE;
        softmax->totals[i] = 0;
    }
}

// `own` counts among the team's pages.
static void attend_pages(const Step *step, const Layer *layer, const Queries *queries, Range own,
                         const Softmax *softmax) {
    const Segment *segment = queries->segment;
    const int first_position = segment->position + queries->rows.begin - segment->rows.begin;
    const int group = group_size(step);
    int next = own_page_from(step, segment, 0, own.begin);
    for (int left = range_size(own); left > 0; left--) {
        const int page = next;
        next = left > 1 ? own_page_from(step, segment, page + 1, 0) : page;
        int visible[MAX_QUERIES];
        for (int i = 0; i < queries->count; i++) {
            const int tokens = first_position + i / group + 1 - page * PAGE_TOKENS;
            visible[i] = MAX(0, MIN(tokens, PAGE_TOKENS));
        }
        const HeadPage kv = head_page(step, layer, queries, page);
        step->kernels->attend(&(AttendArgs){
            .queries = step->own->queries,
            .visible = visible,
            .keys = kv.keys,
            .values = kv.values,
            .sums = softmax->sums,
            .maxima = softmax->maxima,
            .totals = softmax->totals,
            .type = step->cache->kv_type,
            .count = queries->count,
            .head_size = step->config->attention.head_size,
            .next_keys = next > page ? head_page(step, layer, queries, next).keys : NULL,
        });
    }
}

static size_t head_page_bytes(const Step *step) {
    return 2 * kv_half_bytes(step->cache->kv_type, step->config->attention.head_size);
}

// A unit is one of the team's pages. Reading one takes about as long as all the queries of a task.
static void list_segment(const Step *step, int index, TaskList *list) {
    const AttentionConfig *attention = &step->config->attention;
    const Segment *segment = &step->batch->segments[index];
    const int64_t query_bytes = (int64_t)sizeof(float) * attention->head_size;
    for (int kv_head = 0; kv_head < attention->kv_heads; kv_head++) {
        int pages = 0, own_pages = 0;
        for (int row = segment->rows.begin; row < segment->rows.end;) {
            const Queries queries = queries_of(step, segment, kv_head, row);
            row = queries.rows.end;
            while (pages * PAGE_TOKENS < segment->position + row - segment->rows.begin)
                own_pages += is_own_page(step, segment, pages++);
            tasks_add(list, (Task){index * attention->kv_heads + kv_head, queries.rows, own_pages,
                                   .unit_cost = (int64_t)head_page_bytes(step) *
                                                (queries.count + MAX_QUERIES) / MAX_QUERIES,
                                   .setup = FETCH_COST * query_bytes * queries.count});
            count_work(WORK_LIST, 2);
        }
        count_work(WORK_SORT, pages / 4);
    }
}

static void prefetch_first_pages(const Step *step, const Layer *layer, const TaskList *list) {
    Deal first = deal_own_stretch(step->worker, list);
    if (!deal_next(&first))
        return;
    const Queries queries = task_queries(step, first.task);
    const int page = own_page_from(step, queries.segment, 0, first.units.begin);
    prefetch_next(step,
                  interval_of(head_page(step, layer, &queries, page).keys, head_page_bytes(step)));
}

void attend_batch(const Step *step, const Layer *layer) {
    const Worker *worker = step->worker;
    // Each chunk makes more parts to merge, which only a prompt's long tasks are worth.
    const int chunks = batch_is_prefill(step->batch) ? ATTENTION_CHUNKS : 0;
    TaskList list = step_tasks(step, chunks);
    for (int i = 0; i < step->batch->segment_count; i++)
        list_segment(step, i, &list);
    prefetch_first_pages(step, layer, &list);
    step_barrier(step, PHASE_KV_WRITE);

    for (Deal deal = deal_in_team(worker, &list); deal_next(&deal);) {
        const Queries queries = task_queries(step, deal.task);
        const int chunk =
            (worker->group_rank - worker->rank + deal.owner) * ATTENTION_CHUNKS + deal.chunk;
        const Softmax softmax = part_of(step, &queries, chunk);
        start_softmax(step, &queries, &softmax);
        attend_pages(step, layer, &queries, deal.units, &softmax);
        atomic_fetch_or_explicit(&mask_of(step, queries.rows.begin, queries.kv_head)[chunk / 64],
                                 UINT64_C(1) << chunk % 64, memory_order_relaxed);
        count_work(WORK_ATOMIC, 1);
    }
}

// Merging

// The first chunk from `chunk` on that has a part of the task, or -1.
static int next_part(const Step *step, const Queries *queries, int chunk) {
    const _Atomic uint64_t *mask = mask_of(step, queries->rows.begin, queries->kv_head);
    for (; chunk < step->worker->group_size * ATTENTION_CHUNKS; chunk = (chunk / 64 + 1) * 64) {
        const uint64_t rest =
            atomic_load_explicit(&mask[chunk / 64], memory_order_relaxed) >> chunk % 64;
        if (rest)
            return chunk + __builtin_ctzll(rest);
    }
    return -1;
}

static void merge_query(const Step *step, const Queries *queries, int query, float *out) {
    const int size = step->config->attention.head_size, first = next_part(step, queries, 0);
    float maximum = NO_SCORE, total = 0;
    for (int chunk = first; chunk >= 0; chunk = next_part(step, queries, chunk + 1)) {
        const Softmax part = part_of(step, queries, chunk);
        const float next = fmaxf(maximum, part.maxima[query]);
        total = total * expf(maximum - next) + part.totals[query] * expf(part.maxima[query] - next);
        maximum = next;
        count_read(&part.maxima[query], sizeof(float));
        count_read(&part.totals[query], sizeof(float));
        count_work(WORK_ANGLES, 1);
    }
    counted_zero(out, size * sizeof *out);
    for (int chunk = first; chunk >= 0; chunk = next_part(step, queries, chunk + 1)) {
        const Softmax part = part_of(step, queries, chunk);
        step->kernels->add_scaled(out, part.sums + query * size,
                                  expf(part.maxima[query] - maximum) / total, size);
    }
}

void attend_finish(const Step *step, const Layer *layer, int row, Range heads) {
    (void)layer;
    const AttentionConfig *attention = &step->config->attention;
    const Segment *segment = batch_segment_of(step->batch, row);
    const int size = attention->head_size, group = group_size(step);
    for (int head = heads.begin; head < heads.end; head++) {
        const Queries queries = queries_of(step, segment, head / group, row);
        float *out = step->shared->mixed + ((size_t)row * attention->query_heads + head) * size;
        merge_query(step, &queries, (row - queries.rows.begin) * group + head % group, out);
        if (attention->gated)
            step->kernels->gate_sigmoid(out, projected_query(step, row, head) + size, size);
    }
}
