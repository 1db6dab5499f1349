#include "engine/model/route.h"

#include "engine/model/dummy_routing.h"

// The best experts for one row, and their weights. Whatever the logits hold, NaN included, the
// experts are distinct.
static void choose_experts(const FfnConfig *ffn, const float *logits, Route *best) {
    const int wanted = ffn->active_experts;
    count_read(logits, ffn->experts * sizeof *logits);
    count_write(best, wanted * sizeof *best);
    count_work(WORK_TOP_K, ffn->experts);
    for (int expert = 0; expert < ffn->experts; expert++) {
        if (expert >= wanted && !(logits[expert] > best[wanted - 1].weight))
            continue;
        int place = MIN(expert, wanted - 1);
        for (; place > 0 && logits[expert] > best[place - 1].weight; place--)
            best[place] = best[place - 1];
        best[place] = (Route){expert, logits[expert]};
    }

    const float maximum = best[0].weight;
    float total = 0;
    for (int i = 0; i < wanted; i++)
        total += best[i].weight = expf(best[i].weight - maximum);
    if (!ffn->normalizes_top_k) {
        total = 0;
        for (int expert = 0; expert < ffn->experts; expert++)
            total += expf(logits[expert] - maximum);
    }
    for (int i = 0; i < wanted; i++)
        best[i].weight /= total;
}

static void choose_for_rows(const Step *step, const Layer *layer, Range rows, Route *chosen) {
    const FfnConfig *ffn = &step->config->ffn;
    for (int row = rows.begin; row < rows.end; row++)
        choose_experts(ffn, step->shared->router_logits + row * router_stride(ffn),
                       chosen + row * ffn->active_experts);
    if (ffn->dummy_decay > 0)
        dummy_routing_apply(ffn, layer->index, step->batch, rows, chosen);
}

// Finds the rows of some of the experts.
static void sort_routes(const Step *step, const Routes *routes, Range experts) {
    const int rows = step->batch->row_count, active = step->config->ffn.active_experts;
    int *counts = routes->counts;
    size_t found = 0;
    memset(counts + experts.begin, 0, range_size(experts) * sizeof *counts);
    for (int row = 0, i = 0; row < rows; row++) {
        for (; i < (row + 1) * active; i++) {
            const int expert = routes->chosen[i].expert;
            if (expert < experts.begin || expert >= experts.end)
                continue;
            routes->places[i] = counts[expert]++;
            routes->rows[expert * rows + routes->places[i]] = row;
            found++;
        }
    }
    count_read(routes->chosen, (size_t)rows * active * sizeof(Route));
    count_write(routes->rows + experts.begin * rows, sizeof(int) * range_size(experts) * rows);
    count_write(counts + experts.begin, sizeof(int) * range_size(experts));
    count_write(routes->places, sizeof(int) * rows * active);
    count_work(WORK_SORT, found + (rows * active - found) / 4);
}

// It touches only the experts that have rows, and no other thread touches them.
static void count_routes(const Routing *routing, const Layer *layer, const int *counts) {
    ExpertLoad *loads = routing->loads + layer->index * routing->experts;
    for (int e = 0; e < routing->experts; e++) {
        if (counts[e] == 0)
            continue;
        loads[e].tokens += counts[e];
        loads[e].steps += loads[e].last_step != routing->steps;
        loads[e].last_step = routing->steps;
    }
}

// Each of the two steps is repeated by every thread while that takes less than a barrier.
Routes route_batch(const Step *step, const Layer *layer) {
    const FfnConfig *ffn = &step->config->ffn;
    const int rows = step->batch->row_count;
    Routes routes = rows <= SORTED_ALONE_ROWS ? step->own->routes : step->shared->routes;
    if (rows <= FEW_ROWS) {
        choose_for_rows(step, layer, (Range){0, rows}, routes.chosen);
    } else {
        routes.chosen = step->shared->routes.chosen;
        for (Deal deal = deal_items(step, rows, 1, 40 * (int64_t)ffn->experts); deal_next(&deal);)
            choose_for_rows(step, layer, deal.units, routes.chosen);
        step_barrier(step, PHASE_ROUTING);
    }

    const Range all = {0, ffn->experts};
    if (rows <= SORTED_ALONE_ROWS) {
        sort_routes(step, &routes, all);
    } else {
        const Range own = range_share(all, CACHE_LINE / sizeof *routes.counts,
                                      step->worker->group_rank, step->worker->group_size);
        if (range_size(own) > 0)
            sort_routes(step, &routes, own);
        step_barrier(step, PHASE_ROUTING);
    }
    if (step->routing)
        count_routes(step->routing, layer, routes.counts);
    return routes;
}
