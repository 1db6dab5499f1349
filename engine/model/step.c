#include "engine/model/step.h"

#include "engine/model/prefetch.h"

Step step_begin(const Worker *worker, const Replica *replica, const Batch *batch) {
    const Workspace *workspace = &replica->workspaces[worker->group];
    const Scratch *own = &workspace->scratch[worker->group_rank];
    replica->kernels->begin_thread();
    *own->progress = (PassProgress){0};
    return (Step){
        .replica = replica,
        .config = &workspace->part->config,
        .kernels = replica->kernels,
        .cache = &replica->caches[worker->group],
        .batch = batch,
        .shared = workspace,
        .own = own,
        .worker = worker,
        .residual = workspace->residual,
        .rotation = workspace->rotation,
    };
}

void end_phase(const Step *step, Phase phase, Scope scope) {
    stopwatch_worked(step->watch, phase);
    worker_arrive(step->worker, scope, phase);
    step->own->progress->block = (OwnBlock){0};
    prefetch_while_waiting(step);
    worker_await(step->worker);
    stopwatch_waited(step->watch, phase);
}

Deal deal_items(const Step *step, int rows, int pieces, int64_t item_cost) {
    TaskList *list = &step->own->progress->items;
    *list = step_tasks(step, MAX_CHUNKS);
    tasks_add(list, (Task){.units = rows * pieces,
                           .granule = rows >= 8 * step->worker->group_size ? pieces : 1,
                           .unit_cost = item_cost});
    return deal_in_group(step->worker, list);
}

bool next_row_piece(Deal *deal, int width, int columns, int *row, Range *piece) {
    if (range_size(deal->units) <= 0 && !deal_next(deal))
        return false;
    const int pieces = CEIL_DIV(columns, width), first = deal->units.begin % pieces;
    const int count = MIN(pieces - first, range_size(deal->units));
    *row = deal->units.begin / pieces;
    *piece = (Range){first * width, MIN((first + count) * width, columns)};
    deal->units.begin += count;
    return true;
}
