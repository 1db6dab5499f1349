// The attention mixer: projections, norms, RoPE and the write to the cache. attend.c does the rest.
#include "engine/model/step.h"

void rope_angles(const AttentionConfig *attention, int position, float *rotation) {
    for (int j = 0; j < attention->rope_pairs; j++) {
        // Rounded to FP32, as in training. Far into a long context the difference shows.
        const float angle = (float)position * attention->rope_frequencies[j];
        rotation[j] = cosf(angle) * attention->rope_scale;
        rotation[attention->rope_pairs + j] = sinf(angle) * attention->rope_scale;
    }
}

static void norm_and_rotate(const Step *step, float *restrict head, const float *norm, int row) {
    const AttentionConfig *attention = &step->config->attention;
    if (norm)
        step->kernels->rms_norm(head, head, norm, step->config->norm_epsilon, attention->head_size);

    const size_t pairs = attention->rope_pairs;
    const float *cosines = step->shared->rotation + 2 * pairs * row, *sines = cosines + pairs;
    for (size_t j = 0; j < pairs; j++) {
        const float first = head[j], second = head[pairs + j];
        head[j] = first * cosines[j] - second * sines[j];
        head[pairs + j] = second * cosines[j] + first * sines[j];
    }
}

// Finishes, in place, one row's queries for one KV head, and stores that head's key and value.
static void prepare_group(const Step *step, const Layer *layer, const Segment *segment, int row,
                          int kv_head) {
    const AttentionConfig *attention = &step->config->attention;
    const AttentionColumns at = attention_columns(attention);
    const size_t size = attention->head_size;
    const int group = attention->query_heads / attention->kv_heads;
    float *projected = step->shared->projected + row * at.stride;

    for (int head = kv_head * group; head < (kv_head + 1) * group; head++)
        norm_and_rotate(step, projected + at.q + head * query_span(attention),
                        layer->attention.q_norm, row);

    float *key = projected + at.k + kv_head * size;
    const float *value = projected + at.v + kv_head * size;
    norm_and_rotate(step, key, layer->attention.k_norm, row);

    const int position = segment->position + row - segment->rows.begin;
    const size_t token = position % PAGE_TOKENS;
    const HeadPage page = cache_page(step->cache, segment->pages[position / PAGE_TOKENS],
                                     layer->cache_index, kv_head);
    for (size_t i = 0; i < size; i++) {
        float_store(step->cache->kv_type, page.keys, i * PAGE_TOKENS + token, key[i]);
        float_store(step->cache->kv_type, page.values, token * size + i, value[i]);
    }
}

static void prepare_batch(const Step *step, const Layer *layer) {
    const int kv_heads = step->config->attention.kv_heads;
    const Range own = step_share(step, step->batch->row_count * kv_heads);
    const Segment *segment = step->batch->segments;
    for (int i = own.begin; i < own.end; i++) {
        while (i / kv_heads >= segment->rows.end)
            segment++;
        prepare_group(step, layer, segment, i / kv_heads, i % kv_heads);
    }
}

void attention_block(const Step *step, const Layer *layer) {
    const AttentionWeights *weights = &layer->attention;
    const AttentionColumns at = attention_columns(&step->config->attention);
    const float *x = step->shared->residual, *norm = layer->mixer_norm;
    float *out = step->shared->projected;

    const Product projections[] = {
        product_of(step, &weights->q, x, norm, out + at.q, at.stride, EPILOGUE_STORE),
        product_of(step, &weights->k, x, norm, out + at.k, at.stride, EPILOGUE_STORE),
        product_of(step, &weights->v, x, norm, out + at.v, at.stride, EPILOGUE_STORE),
    };
    multiply(step, projections, COUNT_OF(projections));
    step_barrier(step);

    prepare_batch(step, layer);
    step_barrier(step);

    attend_batch(step, layer);
    step_barrier(step);

    add_to_residual(step, &weights->out, step->shared->mixed);
}
