// A stage is one of the LayerWeights of one layer, counted from 1. After the last layer's comes the
// head.
#include "engine/model/prefetch.h"

#include "engine/model/blocks.h"

enum {
    AHEAD_BYTES = 512 << 10, // more would push what has been fetched out of L2 before its use
};

void prefetch_begin(const Step *step) {
    step->own->progress->prefetch.last_stage = WEIGHTS_COUNT * step->config->layer_count + 1;
}

void prefetch_end(const Step *step) {
    step->own->progress->prefetch = (Prefetcher){0};
}

void prefetch_reach(const Step *step, const Layer *layer, LayerWeights weights) {
    Prefetcher *prefetch = &step->own->progress->prefetch;
    const int index = layer->index - step->shared->part->group->layers.begin;
    const int stage = WEIGHTS_COUNT * index + (int)weights + 1;
    // A pipeline goes back for its next micro-batch.
    if (stage >= prefetch->stage || stage <= prefetch->reached) {
        prefetch->stage = stage;
        prefetch->ahead = (IntervalQueue){0};
    }
    prefetch->reached = stage;
}

// Takes as much of the interval as `most` bytes in all leave room for.
static bool push(IntervalQueue *queue, Interval interval, size_t most) {
    const size_t room = most - MIN(queue->bytes, most);
    queue->bytes += interval_size(interval);
    interval.end = interval.begin + MIN(interval_size(interval), room);
    if (interval_size(interval) > 0 && queue->count < (int)COUNT_OF(queue->intervals))
        queue->intervals[queue->count++] = interval;
    return queue->bytes < most && queue->count < (int)COUNT_OF(queue->intervals);
}

bool prefetch_next(const Step *step, Interval interval) {
    return push(&step->own->progress->prefetch.next, interval, AHEAD_BYTES);
}

// About how much a thread reads of the routed experts.
static size_t expert_bytes(const Step *step, const Layer *layer) {
    const FfnConfig *ffn = &step->config->ffn;
    const Expert *any =
        &layer->experts[step->replica->model->experts[step->worker->team].begin % ffn->experts];
    const size_t each = matrix_panels(&any->gate_up) * any->gate_up.panel_bytes * 3 / 2;
    const int experts = MIN(step->batch->row_count * ffn->active_experts, ffn->experts);
    return each * experts / step->worker->group_size;
}

static int stage_products(const Step *step, const Layer *layer, LayerWeights weights,
                          Product products[MAX_DENSE_PRODUCTS]) {
    if (weights == WEIGHTS_MIXER_INPUT)
        return (layer->kind == LAYER_DELTA ? delta_inputs : attention_inputs)(step, layer,
                                                                              products);
    if (weights == WEIGHTS_FFN_INPUT)
        return ffn_inputs(step, layer, products);
    *products = (weights == WEIGHTS_MIXER_OUTPUT ? mixer_output : dense_output)(step, layer);
    return 1;
}

// False once the queue is full.
static bool push_part(IntervalQueue *queue, const Step *step, const Matrix *matrix, Range panels,
                      Range columns, size_t most) {
    const size_t begin = columns.begin > 0 ? layout_panel_bytes(&matrix->layout, columns.begin) : 0;
    const size_t end = layout_panel_bytes(&matrix->layout, columns.end);
    for (int panel = panels.begin; panel < panels.end; panel++) {
        const uintptr_t start = weights_of_panels(step, matrix, (Range){panel, panel + 1}).begin;
        if (!push(queue, (Interval){start + begin, start + end}, most))
            return false;
    }
    return true;
}

static IntervalQueue queue_products(const Step *step, const Product *products, int count,
                                    size_t most) {
    const int parts = split_k_parts(step, products, count);
    TaskList list = {.items = step->own->tasks_ahead};
    list_products(step, products, count, parts, &list);
    IntervalQueue queue = {0};
    bool has_room = true;
    for (Deal deal = deal_own_stretch(step->worker, &list); has_room && deal_next(&deal);) {
        const Product *product = &products[deal.task->id % count];
        const Matrix *matrix = product->matrix;
        has_room = parts > 1
                       ? push_part(&queue, step, matrix, deal.units,
                                   split_k_columns(matrix, deal.task->id / count, parts), most)
                       : push(&queue, weights_of_panels(step, matrix, deal.units),
                              product_takes_onednn(product) ? 0 : most);
    }
    return queue;
}

// Queues the thread's own part of a stage, up to `most` bytes.
static IntervalQueue queue_stage(const Step *step, int stage, size_t most) {
    const Layer *layer = step->shared->part->layers + (stage - 1) / WEIGHTS_COUNT;
    const LayerWeights weights = (stage - 1) % WEIGHTS_COUNT;
    Product products[MAX_DENSE_PRODUCTS];
    int count = 0;
    if (stage == step->own->progress->prefetch.last_stage) {
        if (step->batch->scored_count > 0)
            products[count++] = head_product(step, 0);
    } else if (weights == WEIGHTS_FFN_OUTPUT && layer->experts) {
        return (IntervalQueue){.bytes = expert_bytes(step, layer)};
    } else {
        count = stage_products(step, layer, weights, products);
    }

    return count > 0 ? queue_products(step, products, count, most) : (IntervalQueue){0};
}

// False if the thread is as far ahead as it may be.
static bool queue_next_stage(const Step *step, Prefetcher *prefetch) {
    const int stages = COUNT_OF(prefetch->stage_bytes);
    size_t ahead = 0;
    for (int stage = prefetch->reached + 1; stage <= prefetch->stage; stage++)
        ahead += prefetch->stage_bytes[stage % stages];
    if (ahead >= AHEAD_BYTES || prefetch->stage >= prefetch->last_stage ||
        prefetch->stage - prefetch->reached >= stages)
        return false;
    prefetch->ahead = queue_stage(step, ++prefetch->stage, AHEAD_BYTES - ahead);
    prefetch->stage_bytes[prefetch->stage % stages] = prefetch->ahead.bytes;
    return true;
}

// False once the barrier has opened.
static bool fetch_all(const Step *step, IntervalQueue *queue) {
    for (; queue->done < queue->count; queue->done++) {
        Interval *interval = &queue->intervals[queue->done];
        interval->begin += worker_prefetch(step->worker, *interval);
        if (interval_size(*interval) > 0)
            return false;
    }
    return worker_may_prefetch(step->worker);
}

void prefetch_while_waiting(const Step *step) {
    Prefetcher *prefetch = &step->own->progress->prefetch;
    if (fetch_all(step, &prefetch->next))
        while (fetch_all(step, &prefetch->ahead) && queue_next_stage(step, prefetch))
            continue;
    prefetch->next.count = prefetch->next.done = 0;
    prefetch->next.bytes = 0;
}
