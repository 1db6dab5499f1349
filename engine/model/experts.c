// The routed experts of a batch, and their weighted sum.
#include "engine/model/blocks.h"
#include "engine/model/prefetch.h"
#include "engine/model/route.h"

enum {
    SHARED_EXPERT = -1, // as a task's id
    COMBINED_COLUMNS = 256,
};

typedef enum {
    GATE_UP,
    DOWN,
} Half;

typedef struct {
    const Step *step;
    const Layer *layer;
    Routes routes;
    Range in_group, in_team; // the experts that have shards there
} Experts;

static Range experts_in_group(const Step *step) {
    const Range *of_team = step->replica->model->experts, teams = step->shared->part->group->teams;
    return (Range){of_team[teams.begin].begin, of_team[teams.end - 1].end};
}

static Product gate_up_of(const Step *step, const Layer *layer, int expert, int rows) {
    return (Product){&layer->experts[expert].gate_up,
                     step->residual,
                     .norm = own_copy(step, layer->ffn_norm),
                     .out_stride = step->config->ffn.expert_width,
                     .rows = rows,
                     .epilogue = EPILOGUE_SWIGLU,
                     .is_lone = batch_is_lone_reply(step->batch)};
}

// An expert with few rows and one with many, whose kernels may take different forms.
int experts_inputs(const Step *step, const Layer *layer, Product products[2]) {
    const FfnConfig *ffn = &step->config->ffn;
    const Range experts = experts_in_group(step);
    if (range_size(experts) == 0)
        return 0;
    const int rows = step->batch->row_count, mean = rows * ffn->active_experts / ffn->experts;
    products[0] = gate_up_of(step, layer, experts.begin, MAX(mean / 2, 1));
    products[1] = gate_up_of(step, layer, experts.begin, MIN(3 * mean, rows));
    return 2;
}

// The routes' inner rows and outputs lie in the order of their experts.
static void find_first_routes(const Experts *experts) {
    const int count = experts->step->config->ffn.experts;
    for (int e = 0, first = 0; e < count; first += experts->routes.counts[e++])
        experts->step->own->first_routes[e] = first;
    count_read(experts->routes.counts, count * sizeof(int));
    count_work(WORK_SORT, count / 4);
}

static Product expert_product(const Experts *experts, Half half, int expert) {
    const Step *step = experts->step;
    const Workspace *shared = step->shared;
    const size_t hidden = step->config->hidden_size, width = step->config->ffn.expert_width;
    if (expert == SHARED_EXPERT)
        return product_of(step, &experts->layer->dense.down, shared->dense_inner, NULL,
                          shared->dense_out, hidden, EPILOGUE_STORE);

    const size_t first = step->own->first_routes[expert];
    const int rows = experts->routes.counts[expert];
    if (half == DOWN)
        return (Product){&experts->layer->experts[expert].down,
                         shared->expert_inner + first * width,
                         .out = shared->expert_out + first * hidden,
                         .out_stride = hidden,
                         .rows = rows,
                         .epilogue = EPILOGUE_STORE,
                         .is_lone = batch_is_lone_reply(step->batch)};
    Product product = gate_up_of(step, experts->layer, expert, rows);
    product.gather = experts->routes.rows + expert * step->batch->row_count;
    product.out = shared->expert_inner + first * width;
    return product;
}

// A team's experts are cut alike, so one matrix stands for all, and a thread looks up only those
// that it gets.
static TaskList list_experts(const Experts *experts, Half half) {
    const Step *step = experts->step;
    TaskList list = step_tasks(step, MAX_CHUNKS);
    Product like = {0};
    for (int e = experts->in_team.begin; e < experts->in_team.end; e++) {
        if (experts->routes.counts[e] == 0)
            continue;
        if (list.count == 0)
            like = expert_product(experts, half, e);
        like.rows = experts->routes.counts[e];
        list_product(step, &like, e, &list);
    }
    if (half == DOWN && step->config->ffn.dense_width > 0) {
        const Product shared = expert_product(experts, DOWN, SHARED_EXPERT);
        list_product(step, &shared, SHARED_EXPERT, &list);
    }
    return list;
}

static void run_experts(const Experts *experts, Half half, const TaskList *list,
                        const PackedRows *packed) {
    for (Deal deal = deal_in_team(experts->step->worker, list); deal_next(&deal);) {
        const Product product = expert_product(experts, half, deal.task->id);
        count_read(product.gather, product.gather ? product.rows * sizeof(int) : 0);
        multiply_panels(experts->step, &product, packed, deal.task->rows, deal.units);
    }
}

// Puts the weighted outputs of this part's experts into some columns of the block's output.
static void combine(const Experts *experts, int row, Range columns) {
    const Step *step = experts->step;
    const FfnConfig *ffn = &step->config->ffn;
    const Workspace *shared = step->shared;
    const size_t hidden = step->config->hidden_size;
    const Output output = block_output(step, BLOCK_FFN);
    float *x = output.rows + row * hidden + columns.begin;
    if (output.epilogue == EPILOGUE_STORE)
        counted_zero(x, range_size(columns) * sizeof *x);
    if (ffn->dense_width > 0) {
        const float gate = shared->router_logits[row * router_stride(ffn) + ffn->experts];
        step->kernels->add_scaled(x, shared->dense_out + row * hidden + columns.begin,
                                  sigmoid(gate), range_size(columns));
    }
    for (int i = row * ffn->active_experts; i < (row + 1) * ffn->active_experts; i++) {
        const Route route = experts->routes.chosen[i];
        if (route.expert < experts->in_group.begin || route.expert >= experts->in_group.end)
            continue;
        const size_t place = step->own->first_routes[route.expert] + experts->routes.places[i];
        count_read(&experts->routes.places[i], sizeof(int));
        step->kernels->add_scaled(x, shared->expert_out + place * hidden + columns.begin,
                                  route.weight, range_size(columns));
    }
}

static bool prefetch_down(const Experts *experts, int expert, Range panels) {
    const Matrix *down = expert_product(experts, DOWN, expert).matrix;
    return prefetch_next(experts->step, weights_of_panels(experts->step, down, panels));
}

// Any thread takes any part of any expert, and after a barrier they share the sums.
static void down_by_cost(const Experts *experts, const TaskList *list) {
    const Step *step = experts->step;
    for (Deal deal = deal_own_stretch(step->worker, list);
         deal_next(&deal) && prefetch_down(experts, deal.task->id, deal.units);)
        continue;
    step_barrier(step, PHASE_GATE_UP);

    const Product shared = expert_product(experts, DOWN, SHARED_EXPERT);
    const DeviceGemm gemm = offloaded_start(step, &shared, 1);
    run_experts(experts, DOWN, list, NULL);
    offloaded_finish(step, &gemm, &shared, 1);
    prefetch_reach(step, experts->layer, WEIGHTS_FFN_OUTPUT);
    step_barrier(step, PHASE_DOWN);

    const int hidden = step->config->hidden_size, terms = step->config->ffn.active_experts + 1;
    Deal deal = deal_items(step, step->batch->row_count, CEIL_DIV(hidden, COMBINED_COLUMNS),
                           (int64_t)FETCH_COST * terms * COMBINED_COLUMNS * (int)sizeof(float));
    Range columns;
    for (int row; next_row_piece(&deal, COMBINED_COLUMNS, hidden, &row, &columns);)
        combine(experts, row, columns);
}

// A thread computes the same columns of every expert's output, and so can sum them with no barrier.
static void down_by_columns(const Experts *experts, const TaskList *list) {
    const Step *step = experts->step;
    const Range all = own_panels(step, &experts->layer->experts->down);
    const Range own =
        range_share((Range){0, range_size(all)}, 1, step->worker->rank, step->worker->team_size);
    const Task *const end = list->items + (range_size(own) > 0 ? list->count : 0);
    for (const Task *task = list->items; task < end && prefetch_down(experts, task->id, own);)
        task++;
    step_barrier(step, PHASE_GATE_UP);

    for (const Task *task = list->items; task < end; task++) {
        const Product product = expert_product(experts, DOWN, task->id);
        multiply_panels(step, &product, NULL, task->rows, own);
    }
    prefetch_reach(step, experts->layer, WEIGHTS_FFN_OUTPUT);
    for (int row = 0; row < step->batch->row_count && range_size(own) > 0; row++)
        combine(experts, row,
                (Range){(all.begin + own.begin) * PANEL_ROWS, (all.begin + own.end) * PANEL_ROWS});
}

void experts_block(const Step *step, const Layer *layer, const PackedRows *packed) {
    const Experts experts = {step, layer, route_batch(step, layer), experts_in_group(step),
                             step->replica->model->experts[step->worker->team]};
    find_first_routes(&experts);
    TaskList list = list_experts(&experts, GATE_UP);
    run_experts(&experts, GATE_UP, &list, packed);

    list = list_experts(&experts, DOWN);
    if (step->batch->row_count <= FEW_ROWS && sums_experts_by_columns(step->shared->part, layer))
        down_by_columns(&experts, &list);
    else
        down_by_cost(&experts, &list);
}
