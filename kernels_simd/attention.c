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

static void attend(const AttendArgs *args) {
    assert(args->count <= MAX_QUERIES);
    int tokens = 0;
    for (int query = 0; query < args->count; query++)
        tokens = MAX(tokens, args->visible[query]);
    const int width = ROUND_UP(tokens, VECTOR_STEP);

    _Alignas(CACHE_LINE) float scores[MAX_QUERIES][PAGE_TOKENS];
    const SmallProduct score = {
        .c = scores[0],
        .c_stride = PAGE_TOKENS,
        .a = args->queries,
        .a_stride = args->head_size,
        .b = args->keys,
        .b_stride = PAGE_TOKENS,
        .b_type = args->type,
        .rows = args->count,
        .columns = width,
        .depth = args->head_size,
    };
    TIERED(small_product)(&score);

    for (int query = 0; query < args->count; query++)
        weigh(args, query, scores[query], width);

    const SmallProduct gather = {
        .c = args->sums,
        .c_stride = args->head_size,
        .a = scores[0],
        .a_stride = PAGE_TOKENS,
        .b = args->values,
        .b_stride = args->head_size,
        .b_type = args->type,
        .rows = args->count,
        .columns = args->head_size,
        .depth = tokens,
        .accumulate = true,
    };
    TIERED(small_product)(&gather);
}

void TIERED(attention_init)(Kernels *kernels) {
    kernels->attend = attend;
}
