// What the parts of the forward pass share. Every thread runs every function here, on its own
// share of the work.
#pragma once

#include "engine/counting/counting.h"
#include "engine/model/replica.h"

enum {
    UNSTOLEN_ROWS = 64,
    FETCH_COST = 2, // of a byte from another core's cache, where one from memory costs 1
};

// One thread's view of a step. All but `replica` and `worker` are of its own part of the model.
typedef struct {
    const Replica *replica;
    const ModelConfig *config;
    const Kernels *kernels;
    const Cache *cache;
    const Batch *batch;
    const Workspace *shared;
    const Scratch *own;
    const Worker *worker;
    float *residual;  // [rows][hidden_size]: the group's, or the thread's own copy
    float *rotation;  // the workspace's, from the batch's first row
    Stopwatch *watch; // NULL unless the step is profiled
    Routing *routing; // NULL but on the one thread that counts these layers' routes, if any does
} Step;

// Sets up the thread's registers too.
Step step_begin(const Worker *worker, const Replica *replica, const Batch *batch);

// Waits for the other threads, and meanwhile prefetches.
void end_phase(const Step *step, Phase phase, Scope scope);

// A barrier names the phase that it ends. The first is the group's, and the second is for all.
static inline void step_barrier(const Step *step, Phase phase) {
    end_phase(step, phase, SCOPE_GROUP);
}

static inline void replica_barrier(const Step *step, Phase phase) {
    end_phase(step, phase, SCOPE_ALL);
}

// NULL if there is none.
static inline const float *own_copy(const Step *step, Copies copies) {
    return copies.on_team ? copies.on_team[step->worker->team] : NULL;
}

// This thread's even share of `count` items of the group's.
static inline Range step_share(const Step *step, int count) {
    return range_share((Range){0, count}, 1, step->worker->group_rank, step->worker->group_size);
}

// An empty list in the thread's scratch space, which has room for one. Nothing is stolen from a
// small batch: memory bounds it, and each chunk would break off its kernel's prefetching.
static inline TaskList step_tasks(const Step *step, int most_chunks) {
    const bool is_large = step->batch->row_count > UNSTOLEN_ROWS;
    return (TaskList){.items = step->own->tasks, .most_chunks = is_large ? most_chunks : 0};
}

// Divides `rows` * `pieces` items of equal cost among the group, in whole rows if there are enough.
// It takes the room of step_tasks.
Deal deal_items(const Step *step, int rows, int pieces, int64_t item_cost);

// Takes the items of one row from the front of the deal's units, where each item is `width` of
// `columns`. False if none is left.
bool next_row_piece(Deal *deal, int width, int columns, int *row, Range *piece);
