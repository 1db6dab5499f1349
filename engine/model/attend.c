// Causal attention over paged KV. A task is one KV head with all its query heads, for a few tokens
// of one segment. Each team takes the task's pages that live on it, and may divide them further, so
// one long sequence keeps every node busy. Whoever finishes last merges the parts, with no barrier.
#include "engine/model/share.h"
#include "engine/model/step.h"

typedef struct {
    const Segment *segment; // NULL before the first task
    int kv_head;
    Range rows;
    int queries; // query i is head i % group of row i / group
    int index, queries_before;

    int pages, team_pages; // that the last row sees: all, and those on this thread's team
    int unit_pages, units; // of the team's
    int64_t unit_cost;
} Task;

// The running softmax of a task's queries over some of its pages, as in AttendArgs.
typedef struct {
    float *sums, *maxima, *totals;
} Softmax;

static int group_size(const Step *step) {
    return step->config->attention.query_heads / step->config->attention.kv_heads;
}

static bool is_own_page(const Step *step, const Task *task, int page) {
    return cache_page_team(step->cache, task->segment->pages[page]) == step->worker->team;
}

// The first such page from `page` on. There must be one.
static int own_page_from(const Step *step, const Task *task, int page) {
    while (!is_own_page(step, task, page))
        page++;
    return page;
}

static HeadPage task_page(const Step *step, const Layer *layer, const Task *task, int page) {
    return cache_page(step->cache, task->segment->pages[page], layer->cache_index, task->kv_head);
}

// False after the last task.
static bool next_task(const Step *step, Task *task) {
    const Batch *batch = step->batch;
    count_work(WORK_LIST, 2);
    task->index += task->segment != NULL;
    task->queries_before += task->queries;
    if (!task->segment) {
        task->segment = batch->segments;
    } else if (task->rows.end < task->segment->rows.end) {
        task->rows.begin = task->rows.end;
    } else {
        if (++task->kv_head == step->config->attention.kv_heads) {
            if (++task->segment == batch->segments + batch->segment_count)
                return false;
            task->kv_head = 0;
        }
        task->rows.begin = task->segment->rows.begin;
        task->pages = task->team_pages = 0;
    }
    const Segment *segment = task->segment;
    task->rows.end = MIN(task->rows.begin + MAX_QUERIES / group_size(step), segment->rows.end);
    task->queries = range_size(task->rows) * group_size(step);
    while (task->pages * PAGE_TOKENS < segment->position + task->rows.end - segment->rows.begin)
        task->team_pages += is_own_page(step, task, task->pages++);

    // One thread merges, at about a seventh of a page's cost a part: more parts would lose time.
    task->unit_pages = 1 + (int)sqrtf((float)task->pages / 7);
    task->units = CEIL_DIV(task->team_pages, task->unit_pages);
    task->unit_cost = task->unit_pages * (task->queries + 2);
    return true;
}

static Softmax softmax_in(const Step *step, const Task *task, float *memory) {
    float *maxima = memory + task->queries * step->config->attention.head_size;
    return (Softmax){memory, maxima, maxima + task->queries};
}

static Softmax softmax_part(const Step *step, const Task *task, const Scratch *scratch) {
    return softmax_in(step, task,
                      scratch->softmax_parts +
                          task->queries_before * softmax_floats(&step->config->attention));
}

// The query's values in `projected`. Its gate follows them.
static const float *projected_query(const Step *step, const Task *task, int query) {
    const AttentionConfig *attention = &step->config->attention;
    const AttentionColumns at = attention_columns(attention);
    const int group = group_size(step), head = task->kv_head * group + query % group;
    return step->shared->projected + (task->rows.begin + query / group) * at.stride + at.q +
           head * query_span(attention);
}

// `own` counts among the team's pages.
static void attend_pages(const Step *step, const Layer *layer, const Task *task, Range own,
                         const Softmax *softmax) {
    const int size = step->config->attention.head_size, group = group_size(step);
    float *queries = step->own->queries;
    counted_zero(queries, sizeof *queries * task->queries * size);
    counted_zero(softmax->sums, sizeof *softmax->sums * task->queries * size);
    for (int i = 0; i < task->queries; i++) {
        step->kernels->add_scaled(queries + i * size, projected_query(step, task, i),
                                  step->config->attention.scale, size);
        softmax->maxima[i] = NO_SCORE;
        softmax->totals[i] = 0;
    }

    const Segment *segment = task->segment;
    const int first_position = segment->position + task->rows.begin - segment->rows.begin;
    int next = own_page_from(step, task, 0);
    for (int skipped = 0; skipped < own.begin; skipped++)
        next = own_page_from(step, task, next + 1);
    for (int left = range_size(own); left > 0; left--) {
        const int page = next;
        next = left > 1 ? own_page_from(step, task, page + 1) : page;
        int visible[MAX_QUERIES];
        for (int i = 0; i < task->queries; i++) {
            const int tokens = first_position + i / group + 1 - page * PAGE_TOKENS;
            visible[i] = MAX(0, MIN(tokens, PAGE_TOKENS));
        }
        const HeadPage kv = task_page(step, layer, task, page);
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
            .next_keys = next > page ? task_page(step, layer, task, next).keys : NULL,
        });
    }
}

// Combines the parts, in order, and writes the gated result.
static void finish(const Step *step, const Task *task, const Softmax *parts, int count) {
    const AttentionConfig *attention = &step->config->attention;
    const int size = attention->head_size, group = group_size(step);
    for (int i = 0; i < task->queries; i++) {
        float maximum = NO_SCORE, total = 0;
        count_work(WORK_ANGLES, count / 2);
        for (int p = 0; p < count; p++)
            count_read(&parts[p].maxima[i], sizeof(float));
        for (int p = 0; p < count; p++)
            maximum = fmaxf(maximum, parts[p].maxima[i]);
        for (int p = 0; p < count; p++)
            total += parts[p].totals[i] * expf(parts[p].maxima[i] - maximum);

        const size_t row = task->rows.begin + i / group, head = task->kv_head * group + i % group;
        float *out = step->shared->mixed + (row * attention->query_heads + head) * size;
        counted_zero(out, size * sizeof *out);
        for (int p = 0; p < count; p++)
            step->kernels->add_scaled(out, parts[p].sums + i * size,
                                      expf(parts[p].maxima[i] - maximum) / total, size);
        if (attention->gated)
            step->kernels->gate_sigmoid(out, projected_query(step, task, i) + size, size);
    }
}

static void finish_if_last(const Step *step, const Task *task, int pages) {
    TaskProgress *progress = &step->shared->progress[task->index];
    const int rank = step->worker->group_rank;
    if (is_simulated())
        core_synchronize();
    count_work(WORK_ATOMIC, 2);
    atomic_fetch_or(&progress->threads[rank / 64], UINT64_C(1) << rank % 64);
    if (atomic_fetch_add(&progress->pages_done, pages) + pages < task->pages)
        return;

    Softmax parts[MAX_THREADS];
    int count = 0;
    for (int first = 0; first < step->worker->group_size; first += 64)
        for (uint64_t bits = atomic_exchange(&progress->threads[first / 64], 0); bits;
             bits &= bits - 1)
            parts[count++] =
                softmax_part(step, task, &step->shared->scratch[first + __builtin_ctzll(bits)]);
    atomic_store(&progress->pages_done, 0);
    finish(step, task, parts, count);
}

void attend_batch(const Step *step, const Layer *layer) {
    int64_t total = 0;
    for (Task task = {0}; next_task(step, &task);)
        total += task.units * task.unit_cost;

    Share share = share_of(total, step->worker->rank, step->worker->team_size);
    for (Task task = {0}; share.at < share.end && next_task(step, &task);) {
        const Range units = share_next(&share, task.units, task.unit_cost);
        const Range own = {units.begin * task.unit_pages,
                           MIN(units.end * task.unit_pages, task.team_pages)};
        if (range_size(own) <= 0)
            continue;
        const bool alone = range_size(own) == task.pages;
        const Softmax softmax = alone ? softmax_in(step, &task, step->own->softmax)
                                      : softmax_part(step, &task, step->own);
        attend_pages(step, layer, &task, own, &softmax);
        if (alone)
            finish(step, &task, &softmax, 1);
        else
            finish_if_last(step, &task, range_size(own));
    }
}
