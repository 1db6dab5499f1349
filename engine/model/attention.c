// The attention mixer: projections, norms, RoPE and the write to the cache. attend.c does the rest.
#include "engine/model/blocks.h"
#include "engine/model/prefetch.h"

// The pairs take turns among the axes. Once an axis has had its section, time takes its turns.
void rope_angles(const AttentionConfig *attention, RopePosition position, float *rotation) {
    for (int j = 0; j < attention->rope_pairs; j++) {
        const int axis = j / 3 < attention->rope_sections[j % 3] ? j % 3 : 0;
        // Rounded to FP32, as in training. Far into a long context the difference shows.
        const float angle = (float)position.axes[axis] * attention->rope_frequencies[j];
        rotation[j] = cosf(angle) * attention->rope_scale;
        rotation[attention->rope_pairs + j] = sinf(angle) * attention->rope_scale;
    }
}

void rope_rotate(float *restrict head, const float *rotation, size_t pairs) {
    const float *cosines = rotation, *sines = rotation + pairs;
    for (size_t j = 0; j < pairs; j++) {
        const float first = head[j], second = head[pairs + j];
        head[j] = first * cosines[j] - second * sines[j];
        head[pairs + j] = second * cosines[j] + first * sines[j];
    }
}

static void norm_and_rotate(const Step *step, float *head, const float *norm, int row) {
    const AttentionConfig *attention = &step->config->attention;
    if (norm)
        step->kernels->rms_norm(head, head, norm, step->config->norm_epsilon, attention->head_size);

    const size_t pairs = attention->rope_pairs;
    rope_rotate(head, step->rotation + 2 * pairs * row, pairs);
    count_read(head, 2 * pairs * sizeof *head);
    count_write(head, 2 * pairs * sizeof *head);
    count_read(step->rotation + 2 * pairs * row, 2 * pairs * sizeof(float));
    count_work(WORK_ROPE, 2 * pairs);
}

static void store_kv(const Step *step, const Layer *layer, const Segment *segment, int row,
                     int kv_head) {
    const AttentionConfig *attention = &step->config->attention;
    const AttentionColumns at = attention_columns(attention);
    const int size = attention->head_size;
    float *key = step->shared->projected + row * at.stride + at.k + kv_head * size;
    const float *value = key + (at.v - at.k);
    norm_and_rotate(step, key, own_copy(step, layer->attention.k_norm), row);
    count_read(value, size * sizeof *value);
    count_work(WORK_ROPE, 2 * (size_t)size);
    if (is_simulated())
        return;

    const int position = segment->position + row - segment->rows.begin;
    const int token = position % PAGE_TOKENS;
    const HeadPage page = cache_page(step->cache, segment->pages[position / PAGE_TOKENS],
                                     layer->cache_index, kv_head);
    kv_store(step->cache->kv_type, KV_KEYS, page.keys, size, token, key);
    kv_store(step->cache->kv_type, KV_VALUES, page.values, size, token, value);
}

// Finishes a query in place. After a row's query heads come its KV heads.
static void prepare_head(const Step *step, const Layer *layer, AttentionUse use,
                         const Segment *segment, int row, int head) {
    const AttentionConfig *attention = &step->config->attention;
    const AttentionColumns at = attention_columns(attention);
    const int kv_head = head - attention->query_heads;
    if (kv_head >= 0 && use & ATTENTION_STORES)
        store_kv(step, layer, segment, row, kv_head);
    if (kv_head >= 0 && use & ATTENTION_READS)
        attend_reset(step, row, kv_head);
    if (kv_head < 0 && use & ATTENTION_READS)
        norm_and_rotate(
            step, step->shared->projected + row * at.stride + at.q + head * query_span(attention),
            own_copy(step, layer->attention.q_norm), row);
}

// A task is the rows of one page, and a unit is a head of a row. A page's own team writes it, so
// that first touch is enough to place it.
static void prepare_batch(const Step *step, const Layer *layer, AttentionUse use) {
    const AttentionConfig *attention = &step->config->attention;
    const int heads = attention->query_heads + attention->kv_heads;
    const int64_t cost = (int64_t)(2 * FETCH_COST * sizeof(float)) * attention->head_size;
    TaskList list = step_tasks(step, MAX_CHUNKS);
    for (int i = 0; i < step->batch->segment_count; i++) {
        const Segment *segment = &step->batch->segments[i];
        for (Range rows = {.end = segment->rows.begin}; rows.end < segment->rows.end;) {
            const int position = segment->position + rows.end - segment->rows.begin;
            rows = (Range){rows.end,
                           MIN(rows.end + PAGE_TOKENS - position % PAGE_TOKENS, segment->rows.end)};
            if (cache_page_team(step->cache, segment->pages[position / PAGE_TOKENS]) ==
                step->worker->team)
                tasks_add(&list, (Task){i, rows, range_size(rows) * heads, .unit_cost = cost});
            count_work(WORK_LIST, 1);
        }
    }
    for (Deal deal = deal_in_team(step->worker, &list); deal_next(&deal);)
        for (int unit = deal.units.begin; unit < deal.units.end; unit++)
            prepare_head(step, layer, use, &step->batch->segments[deal.task->id],
                         deal.task->rows.begin + unit / heads, unit % heads);
}

int attention_inputs(const Step *step, const Layer *layer, Product products[MAX_DENSE_PRODUCTS]) {
    const AttentionWeights *weights = &layer->attention;
    const AttentionColumns at = attention_columns(&step->config->attention);
    const float *x = step->residual, *norm = own_copy(step, layer->mixer_norm);
    float *out = step->shared->projected;
    products[0] = product_of(step, &weights->q, x, norm, out + at.q, at.stride, EPILOGUE_STORE);
    products[1] = product_of(step, &weights->k, x, norm, out + at.k, at.stride, EPILOGUE_STORE);
    products[2] = product_of(step, &weights->v, x, norm, out + at.v, at.stride, EPILOGUE_STORE);
    return 3;
}

void attention_block(const Step *step, const Layer *layer, AttentionUse use) {
    Product products[MAX_DENSE_PRODUCTS];
    attention_inputs(step, layer, products);
    const Range needed = {use & ATTENTION_READS ? 0 : 1, use & ATTENTION_STORES ? 3 : 1};
    const PackedRows packed = pack_input(step, products + needed.begin, range_size(needed));
    prefetch_reach(step, layer, WEIGHTS_MIXER_INPUT);
    multiply(step, products + needed.begin, range_size(needed), &packed, PHASE_MIXER_INPUT);
    step_barrier(step, PHASE_MIXER_INPUT);

    prepare_batch(step, layer, use);
    if (!(use & ATTENTION_READS)) {
        step_barrier(step, PHASE_KV_WRITE);
        return;
    }
    attend_batch(step, layer);
    step_barrier(step, PHASE_ATTENTION);

    const int size = step->config->attention.head_size;
    finish_mixer(step, layer, size, (int64_t)(4 * FETCH_COST * sizeof(float)) * size,
                 attend_finish);
}
