#include <assert.h>

#include "kernels_simd/simd.h"

// Turns one query's scores into weights, and brings its running softmax to the same scale.
static void weigh(const AttendArgs *args, int query, float *scores, int width) {
    for (int token = args->visible[query]; token < width; token++)
        scores[token] = -INFINITY;

    const float before = args->maxima[query];
    Vector best = vector_of(before);
    for (int i = 0; i < width; i += LANES)
        best = vector_max(best, vector_load(scores + i));
    const float maximum = vector_reduce_max(best);

    if (maximum != before) {
        const float fade = expf(before - maximum);
        float *sum = args->sums + (size_t)query * args->head_size;
        copy_scaled(sum, sum, fade, args->head_size);
        args->totals[query] *= fade;
        args->maxima[query] = maximum;
    }

    Vector total = vector_of(0);
    for (int i = 0; i < width; i += LANES) {
        const Vector weight = vector_exp(vector_load(scores + i) - maximum);
        vector_store(scores + i, weight);
        total += weight;
    }
    args->totals[query] += vector_reduce_sum(total);
}

typedef struct {
    _Alignas(CACHE_LINE) float of_query[MAX_QUERIES][PAGE_TOKENS];
} Scores;

// Multiplies some elements of the queries by those of the first `width` keys.
static void score(const AttendArgs *args, Range elements, int width, Scores *scores) {
    const size_t size = kv_element_size(args->type);
    const SmallProduct product = {
        .c = scores->of_query[0],
        .c_stride = PAGE_TOKENS,
        .a = args->queries + elements.begin,
        .a_stride = args->head_size,
        .b = (const char *)args->keys + size * PAGE_TOKENS * elements.begin,
        .b_stride = PAGE_TOKENS,
        .b_size = size,
        .rows = args->count,
        .columns = width,
        .depth = range_size(elements),
        .next = (const char *)args->values + size * PAGE_TOKENS * elements.begin,
        .next_bytes = size * PAGE_TOKENS * range_size(elements),
    };
    TIERED(small_product)(&product);
}

// Adds some elements of the first `tokens` values to the sums.
static void gather(const AttendArgs *args, Range elements, int tokens, const Scores *weights) {
    const size_t size = kv_element_size(args->type);
    const SmallProduct product = {
        .c = args->sums + elements.begin,
        .c_stride = args->head_size,
        .a = weights->of_query[0],
        .a_stride = PAGE_TOKENS,
        .b = (const char *)args->values + size * elements.begin,
        .b_stride = args->head_size,
        .b_size = size,
        .rows = args->count,
        .columns = range_size(elements),
        .depth = tokens,
        .accumulate = true,
        .next = args->next_keys
                    ? (const char *)args->next_keys + size * PAGE_TOKENS * elements.begin
                    : NULL,
        .next_bytes = size * PAGE_TOKENS * range_size(elements),
    };
    TIERED(small_product)(&product);
}

// out = x * scales, or out += x * scales, token by token.
static void scale_tokens(Scores *out, const Scores *x, const uint16_t *scales, int queries,
                         int width, bool accumulate) {
    for (int token = 0; token < width; token += LANES) {
        const Vector scale = vector_load_bf16(scales + token);
        for (int query = 0; query < queries; query++) {
            float *to = &out->of_query[query][token];
            vector_store(to, vector_fma(vector_load(&x->of_query[query][token]), scale,
                                        accumulate ? vector_load(to) : vector_of(0)));
        }
    }
}

// In int8 the scales go on the scores, which are fewer than the keys and the values.
static void attend(const AttendArgs *args) {
    assert(args->count <= MAX_QUERIES);
    int tokens = 0;
    for (int query = 0; query < args->count; query++)
        tokens = MAX(tokens, args->visible[query]);
    const int width = ROUND_UP(tokens, VECTOR_STEP), size = args->head_size;
    const bool is_scaled = args->type == KV_INT8;
    const int step = is_scaled ? KV_GROUP : size;

    Scores scores, part;
    for (int i = 0; i < size; i += step) {
        score(args, (Range){i, MIN(i + step, size)}, width, is_scaled ? &part : &scores);
        if (is_scaled)
            scale_tokens(&scores, &part, kv_scales(args->keys, size, i), args->count, width, i > 0);
    }
    for (int query = 0; query < args->count; query++)
        weigh(args, query, scores.of_query[query], width);
    for (int i = 0; i < size; i += step) {
        if (is_scaled)
            scale_tokens(&part, &scores, kv_scales(args->values, size, i), args->count, width,
                         false);
        gather(args, (Range){i, MIN(i + step, size)}, tokens, is_scaled ? &part : &scores);
    }
}

ANY_CPU void TIERED(attention_init)(Kernels *kernels) {
    kernels->attend = attend;
}
