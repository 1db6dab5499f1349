// Causal attention over paged KV. A task is one KV head with all its query heads, for a few tokens
// of one segment. Its pages may be divided among threads, so one long sequence keeps many busy;
// the thread that finishes last merges the parts, which takes no barrier.
#include "engine/model/share.h"
#include "engine/model/step.h"

typedef struct {
    const Segment *segment; // NULL before the first task
    int kv_head;
    Range rows;
    int queries; // query i is head i % group of row i / group
    int pages, unit_pages, units;
    int64_t unit_cost;
} Task;

static int group_size(const Step *step) {
    return step->config->attention.query_heads / step->config->attention.kv_heads;
}

// False after the last task.
static bool next_task(const Step *step, Task *task) {
    const Batch *batch = step->batch;
    if (!task->segment) {
        task->segment = batch->segments;
    } else if (task->rows.end < task->segment->rows.end) {
        task->rows.begin = task->rows.end;
    } else {
        if (++task->kv_head == step->config->attention.kv_heads) {
            task->kv_head = 0;
            if (++task->segment == batch->segments + batch->segment_count)
                return false;
        }
        task->rows.begin = task->segment->rows.begin;
    }
    const Segment *segment = task->segment;
    task->rows.end = MIN(task->rows.begin + MAX_QUERIES / group_size(step), segment->rows.end);
    task->queries = range_size(task->rows) * group_size(step);
    task->pages = CEIL_DIV(segment->position + task->rows.end - segment->rows.begin, PAGE_TOKENS);
    // One thread merges, at about a seventh of a page's cost a part: more parts would lose time.
    task->unit_pages = 1 + (int)sqrtf((float)task->pages / 7);
    task->units = CEIL_DIV(task->pages, task->unit_pages);
    task->unit_cost = task->unit_pages * (task->queries + 2);
    return true;
}

// The query's values in `projected`. Its gate follows them.
static const float *projected_query(const Step *step, const Task *task, int query) {
    const AttentionConfig *attention = &step->config->attention;
    const AttentionColumns at = attention_columns(attention);
    const int group = group_size(step), head = task->kv_head * group + query % group;
    return step->shared->projected + (task->rows.begin + query / group) * at.stride + at.q +
           head * query_span(attention);
}

static void attend_units(const Step *step, const Layer *layer, const Task *task, Range units,
                         Softmax *softmax) {
    const int size = step->config->attention.head_size, group = group_size(step);
    float *queries = step->own->queries;
    memset(queries, 0, sizeof *queries * task->queries * size);
    memset(softmax->sums, 0, sizeof *softmax->sums * task->queries * size);
    for (int i = 0; i < task->queries; i++) {
        step->kernels->add_scaled(queries + i * size, projected_query(step, task, i),
                                  1 / sqrtf((float)size), size);
        softmax->maxima[i] = NO_SCORE;
        softmax->totals[i] = 0;
    }

    const Segment *segment = task->segment;
    const int first_position = segment->position + task->rows.begin - segment->rows.begin;
    const int end = MIN(units.end * task->unit_pages, task->pages);
    for (int page = units.begin * task->unit_pages; page < end; page++) {
        int visible[MAX_QUERIES];
        for (int i = 0; i < task->queries; i++) {
            const int tokens = first_position + i / group + 1 - page * PAGE_TOKENS;
            visible[i] = MAX(0, MIN(tokens, PAGE_TOKENS));
        }
        const HeadPage kv =
            cache_page(step->cache, segment->pages[page], layer->cache_index, task->kv_head);
        step->kernels->attend(&(AttendArgs){
            .queries = queries,
            .visible = visible,
            .keys = kv.keys,
            .values = kv.values,
            .sums = softmax->sums,
            .maxima = softmax->maxima,
            .totals = softmax->totals,
            .type = step->cache->kv_type,
            .count = task->queries,
            .head_size = size,
        });
    }
}

// Combines the parts, in order, and writes the gated result.
static void finish(const Step *step, const Task *task, const Softmax *const *parts, int count) {
    const AttentionConfig *attention = &step->config->attention;
    const int size = attention->head_size, group = group_size(step);
    for (int i = 0; i < task->queries; i++) {
        float maximum = NO_SCORE, total = 0;
        for (int p = 0; p < count; p++)
            maximum = fmaxf(maximum, parts[p]->maxima[i]);
        for (int p = 0; p < count; p++)
            total += parts[p]->totals[i] * expf(parts[p]->maxima[i] - maximum);

        const size_t row = task->rows.begin + i / group, head = task->kv_head * group + i % group;
        float *out = step->shared->mixed + (row * attention->query_heads + head) * size;
        memset(out, 0, size * sizeof *out);
        for (int p = 0; p < count; p++)
            step->kernels->add_scaled(out, parts[p]->sums + i * size,
                                      expf(parts[p]->maxima[i] - maximum) / total, size);
        if (attention->gated)
            step->kernels->gate_sigmoid(out, projected_query(step, task, i) + size, size);
    }
}

// `task_at` is the cost of the tasks before this one.
static void finish_if_last(const Step *step, const Task *task, int64_t task_at, int64_t total) {
    const Softmax *parts[MAX_THREADS];
    atomic_int *parts_done = NULL;
    int count = 0;
    for (int thread = 0; thread < step->worker->count; thread++) {
        Share share = share_of(total, thread, step->worker->count);
        share.at = task_at;
        if (range_size(share_next(&share, task->units, task->unit_cost)) == 0)
            continue;
        const Scratch *theirs = &step->shared->scratch[thread];
        if (count == 0)
            parts_done = theirs->parts_done;
        parts[count] = count == 0 ? theirs->begun : theirs->carried;
        count++;
    }
    if (parts_done && atomic_fetch_add(parts_done, 1) + 1 == count) {
        atomic_store(parts_done, 0);
        finish(step, task, parts, count);
    }
}

void attend_batch(const Step *step, const Layer *layer) {
    int64_t total = 0;
    for (Task task = {0}; next_task(step, &task);)
        total += task.units * task.unit_cost;

    Share share = share_of(total, step->worker->index, step->worker->count);
    for (Task task = {0}; share.at < share.end && next_task(step, &task);) {
        const int64_t task_at = share.at;
        const Range units = share_next(&share, task.units, task.unit_cost);
        if (range_size(units) == 0)
            continue;
        Softmax *softmax = units.begin == 0 ? step->own->begun : step->own->carried;
        attend_units(step, layer, &task, units, softmax);
        if (range_size(units) == task.units)
            finish(step, &task, (const Softmax *[]){softmax}, 1);
        else
            finish_if_last(step, &task, task_at, total);
    }
}
