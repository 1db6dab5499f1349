// Causal attention over paged KV. Each team takes a task's pages that live on it, and may divide
// them further, so one long sequence keeps every node busy. split_kv.c merges the parts.
#include "engine/model/blocks.h"
#include "engine/model/prefetch.h"
#include "engine/model/split_kv.h"

// One task, on one thread.
typedef struct {
    const Step *step;
    const Layer *layer;
    const KvSplits *splits;
    Queries queries;
    int pages; // that its last row sees
} Attending;

static int pages_up_to(const Segment *segment, int end_row) {
    return CEIL_DIV(segment->position + end_row - segment->rows.begin, PAGE_TOKENS);
}

static Attending attending(const Step *step, const Layer *layer, const KvSplits *splits,
                           const Task *task) {
    const int heads = step->config->attention.kv_heads;
    const Segment *segment = &step->batch->segments[task->id / heads];
    return (Attending){step, layer, splits,
                       queries_of(step, segment, task->id % heads, task->rows.begin),
                       pages_up_to(segment, task->rows.end)};
}

static bool is_own_page(const Step *step, const KvSplits *splits, const Segment *segment,
                        int page) {
    return splits->spans_teams ||
           cache_page_team(step->cache, segment->pages[page]) == step->worker->team;
}

// Of the team's pages from `page` on, the one that has `skipped` before it; or none of the task's.
static int own_page_from(const Attending *task, int page, int skipped) {
    if (task->splits->spans_teams)
        return page + skipped;
    while (page < task->pages &&
           (!is_own_page(task->step, task->splits, task->queries.segment, page) || skipped-- > 0))
        page++;
    return page;
}

static HeadPage head_page(const Attending *task, int page) {
    return cache_page(task->step->cache, task->queries.segment->pages[page],
                      task->layer->cache_index, task->queries.kv_head);
}

static void scale_queries(const Step *step, const Queries *queries) {
    const int size = step->config->attention.head_size, group = query_group(step);
    counted_zero(step->own->queries, sizeof(float) * queries->count * size);
    for (int i = 0; i < queries->count; i++) {
        const float *query = projected_query(step, queries->rows.begin + i / group,
                                             queries->kv_head * group + i % group);
        step->kernels->add_scaled(step->own->queries + i * size, query,
                                  step->config->attention.scale, size);
    }
}

// `next` is the page that this thread takes next, if it is one of the task's.
static void attend_page(const Attending *task, int page, int next, Softmax softmax) {
    const Step *step = task->step;
    const Queries *queries = &task->queries;
    const Segment *segment = queries->segment;
    const int first_position = segment->position + queries->rows.begin - segment->rows.begin;
    const int group = query_group(step);
    int visible[MAX_QUERIES];
    for (int i = 0; i < queries->count; i++) {
        const int tokens = first_position + i / group + 1 - page * PAGE_TOKENS;
        visible[i] = MAX(0, MIN(tokens, PAGE_TOKENS));
    }
    const HeadPage kv = head_page(task, page);
    step->kernels->attend(&(AttendArgs){
        .queries = step->own->queries,
        .visible = visible,
        .keys = kv.keys,
        .values = kv.values,
        .sums = softmax.sums,
        .maxima = softmax.maxima,
        .totals = softmax.totals,
        .type = step->cache->kv_type,
        .count = queries->count,
        .head_size = step->config->attention.head_size,
        .next_keys = next < task->pages ? head_page(task, next).keys : NULL,
    });
}

// `own` counts among the team's pages.
static void attend_stretch(const Attending *task, Range own, Softmax softmax) {
    softmax_clear(task->step, softmax, task->queries.count);
    for (int i = own.begin, page = own_page_from(task, 0, i), next; i < own.end; i++, page = next) {
        next = i + 1 < own.end ? own_page_from(task, page + 1, 0) : task->pages;
        attend_page(task, page, next, softmax);
    }
}

// `after` is the page that this thread takes after the split's.
static void attend_split(const Attending *task, int split, int after, Softmax softmax) {
    const int run = task->splits->run, gap = (task->splits->count - 1) * run;
    softmax_clear(task->step, softmax, task->queries.count);
    for (int i = 1, page = own_page_from(task, 0, split * run), next; page < task->pages;
         i++, page = next) {
        next = own_page_from(task, page + 1, i % run == 0 ? gap : 0);
        attend_page(task, page, next < task->pages ? next : after, softmax);
    }
}

static void attend_whole(const Attending *task) {
    const Step *step = task->step;
    const int count = task->queries.count, run = task->splits->run;
    const Softmax merged = claim_part(step, task->splits, &task->queries, 0);
    const Softmax part = softmax_at(step, step->own->softmax, count);
    attend_split(task, 0, run, merged);
    for (int split = 1; split < MIN(task->splits->count, CEIL_DIV(task->pages, run)); split++) {
        attend_split(task, split, (split + 1) * run, part);
        for (int query = 0; query < count; query++)
            softmax_merge(step, merged, query, part, query);
    }
}

static void attend_units(const Attending *task, const Deal *deal) {
    const Step *step = task->step;
    const KvSplits *splits = task->splits;
    const int first_thread =
        splits->spans_teams ? 0 : step->worker->group_rank - step->worker->rank;
    scale_queries(step, &task->queries);
    if (splits->count == 0) {
        const int part = (first_thread + deal->owner) * ATTENTION_CHUNKS + deal->chunk;
        attend_stretch(task, deal->units, claim_part(step, splits, &task->queries, part));
    } else if (splits->is_whole) {
        attend_whole(task);
    } else {
        for (int split = deal->units.begin; split < deal->units.end; split++)
            attend_split(task, split,
                         split + 1 < deal->units.end
                             ? own_page_from(task, 0, (split + 1) * splits->run)
                             : task->pages,
                         claim_part(step, splits, &task->queries, first_thread + split));
    }
}

static size_t head_page_bytes(const Step *step) {
    return 2 * kv_half_bytes(step->cache->kv_type, step->config->attention.head_size);
}

// A unit is one of the team's pages, or a fixed split, or the whole task.
static int count_units(const KvSplits *splits, int pages) {
    if (splits->count == 0)
        return pages;
    return splits->is_whole ? 1 : MIN(splits->count, CEIL_DIV(pages, splits->run));
}

// Reading a page takes about as long as all the queries of a task.
static void list_segment(const Step *step, const KvSplits *splits, int index, TaskList *list) {
    const AttentionConfig *attention = &step->config->attention;
    const Segment *segment = &step->batch->segments[index];
    const int64_t query_bytes = (int64_t)sizeof(float) * attention->head_size;
    for (int kv_head = 0; kv_head < attention->kv_heads; kv_head++) {
        int pages = 0, own_pages = 0;
        for (int row = segment->rows.begin; row < segment->rows.end;) {
            const Queries queries = queries_of(step, segment, kv_head, row);
            row = queries.rows.end;
            while (pages < pages_up_to(segment, row))
                own_pages += is_own_page(step, splits, segment, pages++);
            const int units = count_units(splits, own_pages);
            const int64_t page_cost =
                (int64_t)head_page_bytes(step) * (queries.count + MAX_QUERIES) / MAX_QUERIES;
            if (units > 0)
                tasks_add(list, (Task){index * attention->kv_heads + kv_head, queries.rows, units,
                                       .unit_cost = page_cost * own_pages / units,
                                       .setup = FETCH_COST * query_bytes * queries.count});
            count_work(WORK_LIST, 2);
        }
        count_work(WORK_SORT, pages / 4);
    }
}

static void prefetch_first_page(const Step *step, const Layer *layer, const KvSplits *splits,
                                const TaskList *list) {
    Deal first = deal_own_stretch(step->worker, list);
    if (splits->spans_teams || !deal_next(&first))
        return;
    const Attending task = attending(step, layer, splits, first.task);
    const HeadPage page = head_page(&task, own_page_from(&task, 0, first.units.begin));
    prefetch_next(step, interval_of(page.keys, head_page_bytes(step)));
}

void attend_batch(const Step *step, const Layer *layer) {
    const KvSplits splits = kv_splits(step);
    // Each chunk makes more parts to merge, which only a prompt's long tasks are worth.
    TaskList list = step_tasks(step, batch_is_prefill(step->batch) ? ATTENTION_CHUNKS : 0);
    for (int i = 0; i < step->batch->segment_count; i++)
        list_segment(step, &splits, i, &list);
    prefetch_first_page(step, layer, &splits, &list);
    step_barrier(step, PHASE_KV_WRITE);

    for (Deal deal = (splits.spans_teams ? deal_in_group : deal_in_team)(step->worker, &list);
         deal_next(&deal);) {
        const Attending task = attending(step, layer, &splits, deal.task);
        attend_units(&task, &deal);
    }
}
