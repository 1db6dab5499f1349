// The feed-forward block: one dense FFN, or routed experts, maybe beside a shared one.
#include "engine/model/dummy_routing.h"
#include "engine/model/step.h"

static Product dense_gate_up(const Step *step, const Layer *layer) {
    return product_of(step, &layer->dense.gate_up, step->residual, own_copy(step, layer->ffn_norm),
                      step->shared->dense_inner, step->config->ffn.dense_width, EPILOGUE_SWIGLU);
}

static void dense_block(const Step *step, const Layer *layer) {
    const Product gate_up = dense_gate_up(step, layer);
    multiply(step, &gate_up, 1);
    step_barrier(step, PHASE_GATE_UP);

    block_finish(step, BLOCK_FFN, &layer->dense.down, step->shared->dense_inner);
}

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

// Returns [rows][active_experts].
static const Route *route(const Step *step, const Layer *layer) {
    const FfnConfig *ffn = &step->config->ffn;
    const int row_count = step->batch->row_count;
    const bool alone = row_count <= FEW_ROWS;
    const Range rows = alone ? (Range){0, row_count} : step_share(step, row_count);
    Route *routes = alone ? step->own->routes : step->shared->routes;

    for (int row = rows.begin; row < rows.end; row++)
        choose_experts(ffn, step->shared->router_logits + row * router_stride(ffn),
                       routes + row * ffn->active_experts);
    if (ffn->dummy_decay > 0)
        dummy_routing_apply(ffn, layer->index, step->batch, rows, routes);
    if (!alone)
        step_barrier(step, PHASE_ROUTER);
    return routes;
}

// A counting sort, which every thread does for itself.
static void sort_by_expert(const Step *step, const Route *routes) {
    const FfnConfig *ffn = &step->config->ffn;
    const int route_count = step->batch->row_count * ffn->active_experts;
    int *ends = step->own->expert_ends;

    count_read(routes, route_count * sizeof *routes);
    count_work(WORK_SORT, route_count + ffn->experts / 4);
    memset(ends, 0, ffn->experts * sizeof *ends);
    for (int i = 0; i < route_count; i++)
        ends[routes[i].expert]++;
    for (int expert = 0, begin = 0; expert < ffn->experts; expert++) {
        const int count = ends[expert];
        ends[expert] = begin; // the next loop moves it to the end
        begin += count;
    }
    for (int i = 0; i < route_count; i++) {
        const int place = ends[routes[i].expert]++;
        step->own->sorted_index[i] = place;
        step->own->sorted_rows[place] = i / ffn->active_experts;
    }
}

// After the sort. It touches only the experts that have rows, and no other thread touches them.
static void count_routes(const Step *step, const Layer *layer) {
    const Routing *routing = step->routing;
    const int *ends = step->own->expert_ends;
    ExpertLoad *loads = routing->loads + layer->index * routing->experts;
    for (int e = 0, begin = 0; e < routing->experts; begin = ends[e++]) {
        if (ends[e] == begin)
            continue;
        loads[e].tokens += ends[e] - begin;
        loads[e].steps += loads[e].last_step != routing->steps;
        loads[e].last_step = routing->steps;
    }
}

// Every row goes to several experts, so a batch is packed once, for an expert with an even share.
static PackedRows pack_for_experts(const Step *step, const Layer *layer) {
    const FfnConfig *ffn = &step->config->ffn;
    if (step->batch->row_count <= FEW_ROWS)
        return (PackedRows){0};
    int first = 0; // of those that live here
    while (first < ffn->experts && layer->experts[first].down.shard_count == 0)
        first++;
    if (first == ffn->experts)
        return (PackedRows){0};
    const Product usual = {
        .matrix = &layer->experts[first].gate_up,
        .input = step->residual,
        .norm = own_copy(step, layer->ffn_norm),
        .rows = CEIL_DIV(step->batch->row_count * ffn->active_experts, ffn->experts),
    };
    return pack_shared_rows(step, &usual, step->shared->expert_input);
}

typedef enum {
    GATE_UP,
    DOWN,
} Half;

// Lists one half of each expert here that has rows, in the thread's `products`. Returns how many.
static int list_experts(const Step *step, const Layer *layer, Half half, PackedRows packed) {
    const size_t hidden = step->config->hidden_size, width = step->config->ffn.expert_width;
    const int *ends = step->own->expert_ends;
    int count = 0;
    for (int e = 0, begin = 0; e < step->config->ffn.experts; begin = ends[e++]) {
        if (ends[e] == begin || layer->experts[e].down.shard_count == 0)
            continue;
        float *inner = step->shared->expert_inner + begin * width;
        Product *product = &step->own->products[count++];
        if (half == GATE_UP) {
            *product = product_of(step, &layer->experts[e].gate_up, step->residual,
                                  own_copy(step, layer->ffn_norm), inner, width, EPILOGUE_SWIGLU);
            product->gather = step->own->sorted_rows + begin;
            product->packed = packed;
        } else {
            *product =
                product_of(step, &layer->experts[e].down, inner, NULL,
                           step->shared->expert_out + begin * hidden, hidden, EPILOGUE_STORE);
        }
        product->rows = ends[e] - begin;
    }
    return count;
}

// Puts the weighted outputs of this part's experts into a rectangle of the block's output.
static void combine(const Step *step, const Layer *layer, const Route *routes, Range rows,
                    Range columns) {
    const FfnConfig *ffn = &step->config->ffn;
    const Workspace *shared = step->shared;
    const size_t hidden = step->config->hidden_size;
    const Output output = block_output(step, BLOCK_FFN);
    for (int row = rows.begin; row < rows.end; row++) {
        float *x = output.rows + row * hidden + columns.begin;
        if (output.epilogue == EPILOGUE_STORE)
            counted_zero(x, range_size(columns) * sizeof *x);
        if (ffn->dense_width > 0) {
            const float gate = shared->router_logits[row * router_stride(ffn) + ffn->experts];
            step->kernels->add_scaled(x, shared->dense_out + row * hidden + columns.begin,
                                      sigmoid(gate), range_size(columns));
        }
        for (int i = row * ffn->active_experts; i < (row + 1) * ffn->active_experts; i++)
            if (layer->experts[routes[i].expert].down.shard_count > 0)
                step->kernels->add_scaled(
                    x, shared->expert_out + step->own->sorted_index[i] * hidden + columns.begin,
                    routes[i].weight, range_size(columns));
    }
}

static void moe_block(const Step *step, const Layer *layer) {
    const FfnConfig *ffn = &step->config->ffn;
    const Workspace *shared = step->shared;
    const int rows = step->batch->row_count, hidden = step->config->hidden_size;
    const bool has_shared_expert = ffn->dense_width > 0;
    Product *products = step->own->products;

    // The shared expert need not wait for the router, which is too small to fill a phase.
    products[0] = product_of(step, &layer->router, step->residual, own_copy(step, layer->ffn_norm),
                             shared->router_logits, router_stride(ffn), EPILOGUE_STORE);
    products[1] = dense_gate_up(step, layer);
    multiply(step, products, 1 + has_shared_expert);
    const PackedRows packed = pack_for_experts(step, layer);
    step_barrier(step, PHASE_ROUTER);

    const Route *routes = route(step, layer);
    sort_by_expert(step, routes);
    if (step->routing)
        count_routes(step, layer);
    multiply(step, products, list_experts(step, layer, GATE_UP, packed));
    step_barrier(step, PHASE_GATE_UP);

    int count = list_experts(step, layer, DOWN, (PackedRows){0});
    if (has_shared_expert)
        products[count++] = product_of(step, &layer->dense.down, shared->dense_inner, NULL,
                                       shared->dense_out, hidden, EPILOGUE_STORE);
    // Unless experts live whole or the shared one is on the device, every down matrix is cut alike,
    // so a thread can keep to its columns.
    if (rows <= FEW_ROWS && shared->plan->strategy != STRATEGY_EXPERT && !layer->dense.down.lane) {
        multiply_own_columns(step, products, count);
        combine(step, layer, routes, (Range){0, rows}, own_columns(step, products->matrix));
    } else {
        multiply(step, products, count);
        step_barrier(step, PHASE_DOWN);
        combine(step, layer, routes, step_share(step, rows), (Range){0, hidden});
    }
    block_commit(step, BLOCK_FFN);
}

void ffn_block(const Step *step, const Layer *layer) {
    if (layer->experts)
        moe_block(step, layer);
    else
        dense_block(step, layer);
}
