// The attention mixer: projections, norms, RoPE and the write to the cache. attend.c does the rest.
#include "engine/model/step.h"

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
    count_read(step->rotation + 2 * pairs * row, 2 * pairs * sizeof(float));
    count_work(WORK_ROPE, 2 * pairs);
}

// Finishes, in place, one row's queries for one KV head, and stores that head's key and value.
static void prepare_group(const Step *step, const Layer *layer, AttentionUse use,
                          const Segment *segment, int row, int kv_head) {
    const AttentionConfig *attention = &step->config->attention;
    const AttentionColumns at = attention_columns(attention);
    const size_t size = attention->head_size;
    const int group = attention->query_heads / attention->kv_heads;
    float *projected = step->shared->projected + row * at.stride;

    for (int head = kv_head * group; head < (kv_head + 1) * group && use & ATTENTION_READS; head++)
        norm_and_rotate(step, projected + at.q + head * query_span(attention),
                        own_copy(step, layer->attention.q_norm), row);
    if (!(use & ATTENTION_STORES))
        return;

    float *key = projected + at.k + kv_head * size;
    const float *value = projected + at.v + kv_head * size;
    norm_and_rotate(step, key, own_copy(step, layer->attention.k_norm), row);

    const int position = segment->position + row - segment->rows.begin;
    const int token = position % PAGE_TOKENS;
    const HeadPage page = cache_page(step->cache, segment->pages[position / PAGE_TOKENS],
                                     layer->cache_index, kv_head);
    kv_store(step->cache->kv_type, KV_KEYS, page.keys, attention->head_size, token, key);
    kv_store(step->cache->kv_type, KV_VALUES, page.values, attention->head_size, token, value);
    count_read(value, size * sizeof *value);
    count_work(WORK_ROPE, 2 * size);
}

// Calls prepare_group for the items in `own`, of those whose page lives on this thread's team.
// Returns how many of those there are.
static int prepare_some(const Step *step, const Layer *layer, AttentionUse use, Range own) {
    const Batch *batch = step->batch;
    int item = 0;
    count_work(WORK_LIST, batch->row_count);
    for (const Segment *s = batch->segments; s < batch->segments + batch->segment_count; s++) {
        for (int row = s->rows.begin; row < s->rows.end; row++) {
            const int page = s->pages[(s->position + row - s->rows.begin) / PAGE_TOKENS];
            if (cache_page_team(step->cache, page) != step->worker->team)
                continue;
            for (int head = 0; head < step->config->attention.kv_heads; head++, item++)
                if (item >= own.begin && item < own.end)
                    prepare_group(step, layer, use, s, row, head);
        }
    }
    return item;
}

// A page's own team writes it, so that first touch is enough to place it.
static void prepare_batch(const Step *step, const Layer *layer, AttentionUse use) {
    const Range all = {0, prepare_some(step, layer, use, (Range){0})};
    prepare_some(step, layer, use,
                 range_share(all, 1, step->worker->rank, step->worker->team_size));
}

void attention_block(const Step *step, const Layer *layer, AttentionUse use) {
    const AttentionWeights *weights = &layer->attention;
    const AttentionColumns at = attention_columns(&step->config->attention);
    const float *x = step->residual, *norm = own_copy(step, layer->mixer_norm);
    float *out = step->shared->projected;

    const Product projections[] = {
        product_of(step, &weights->q, x, norm, out + at.q, at.stride, EPILOGUE_STORE),
        product_of(step, &weights->k, x, norm, out + at.k, at.stride, EPILOGUE_STORE),
        product_of(step, &weights->v, x, norm, out + at.v, at.stride, EPILOGUE_STORE),
    };
    const Range needed = {use & ATTENTION_READS ? 0 : 1, use & ATTENTION_STORES ? 3 : 1};
    multiply(step, projections + needed.begin, range_size(needed));
    step_barrier(step, PHASE_MIXER_INPUT);

    prepare_batch(step, layer, use);
    step_barrier(step, PHASE_KV_WRITE);
    if (!(use & ATTENTION_READS))
        return;

    attend_batch(step, layer);
    step_barrier(step, PHASE_ATTENTION);

    block_finish(step, BLOCK_MIXER, &weights->out, step->shared->mixed);
}
