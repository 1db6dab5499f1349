// Split-KV: threads attend over parts of a sequence's pages, and the parts' softmaxes are merged.
// A task is one KV head with all its query heads, for a few rows of one segment.
#pragma once

#include "engine/model/step.h"

// A task's queries. Query i is head i % group of row i / group.
typedef struct {
    const Segment *segment;
    int kv_head;
    Range rows;
    int count;
    int before; // in the order of tasks
} Queries;

static inline int query_group(const Step *step) {
    return step->config->attention.query_heads / step->config->attention.kv_heads;
}

// Of the task that has this row.
Queries queries_of(const Step *step, const Segment *segment, int kv_head, int row);

// The query's values in `projected`. Its gate follows them.
const float *projected_query(const Step *step, int row, int head);

// How a step cuts its tasks. As a rule that is wherever the threads' shares of the cost end, and
// each team takes the pages that live on it. But then the rounding depends on the whole batch.
// Fixed splits take runs of pages in turn, so a row's parts depend on nothing but its own pages.
typedef struct {
    int count;        // of fixed splits, or 0
    int run;          // of pages
    bool spans_teams; // a split has its pages wherever they live
    bool is_whole;    // one thread does all of a task's splits, and leaves them merged as part 0

    // Where parts are kept: so many in each thread's scratch space, and so many queries apart.
    int parts_a_thread, stride;
} KvSplits;

KvSplits kv_splits(const Step *step);

// The running softmax of some queries over some pages, as in AttendArgs.
typedef struct {
    float *sums, *maxima, *totals;
} Softmax;

// `memory` has softmax_floats for each query.
Softmax softmax_at(const Step *step, float *memory, int queries);
void softmax_clear(const Step *step, Softmax softmax, int queries);

// Adds one query's part to its running softmax. Parts must come in the same order every time.
void softmax_merge(const Step *step, Softmax running, int query, Softmax part, int part_query);

// Returns the place of a task's part, and notes that attend_finish is to merge it.
Softmax claim_part(const Step *step, const KvSplits *splits, const Queries *queries, int part);
