// Attention on tiles, for KV in BF16 or int8. Both are exact in a tile, so only the queries and the
// softmax's weights are split. Int8's scales go on the scores and on the weights.
#include <assert.h>

#include "kernels_amx/kernels.h"
#include "kernels_amx/split.h"

enum {
    QUERY_TILES = MAX_QUERIES / TILE_HEIGHT,
    PAGE_VECTORS = PAGE_TOKENS / LANES,
    GROUP_VECTORS = KV_GROUP / LANES,
};

typedef struct {
    Tile high[QUERY_TILES * MAX_SPLIT_STEPS], low[QUERY_TILES * MAX_SPLIT_STEPS]; // left operand
    Tile kv[PAGE_VECTORS * MAX_SPLIT_STEPS];                                      // right operand
    Vector scores[MAX_QUERIES][PAGE_VECTORS];                                     // then weights
    union {
        Vector scores[MAX_QUERIES][PAGE_VECTORS], sums[MAX_QUERIES][GROUP_VECTORS];
    } group;                  // what one group of elements has of those
    float fades[MAX_QUERIES]; // by which the sums so far must be scaled
} Work;

// The lanes of vector `v` of a page that are among its first `tokens`.
static inline __mmask16 first_tokens(int tokens, int v) {
    return (__mmask16)((tokens < PAGE_TOKENS ? (UINT64_C(1) << tokens) - 1 : UINT64_MAX) >>
                       v * LANES);
}

// A line of pairs, from 16 elements at `at` and 16 that are `apart` bytes on, or else zeros.
INLINE __m512i pair_line(KvType type, const char *at, size_t apart, bool has_second) {
    if (type == KV_INT8)
        return pair_exactly(vector_load_int8((const int8_t *)at),
                            has_second ? vector_load_int8((const int8_t *)at + apart)
                                       : vector_of(0));
    static const uint16_t zip[] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                   8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    const __m512i first = _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i *)at));
    const __m256i second =
        has_second ? _mm256_loadu_si256((const __m256i *)(at + apart)) : _mm256_setzero_si256();
    return _mm512_permutexvar_epi16(_mm512_loadu_si512(zip), _mm512_inserti64x4(first, second, 1));
}

INLINE void pair_rows_of(KvType type, Split to, const char *from, size_t stride, int columns) {
    const size_t size = kv_element_size(type), row = stride * size, steps = split_steps(to);
    for (int step = 0; step < to.depth; step += DEPTH_STEP) {
        for (int k = step; k < step + LANES; k++) {
            Tile *tile = &to.high[split_tile(to, 0, step)];
            for (int n = 0; n < columns; n += LANES, tile += steps)
                tile->lines[k - step] = k < to.depth ? pair_line(type, from + k * row + n * size,
                                                                 LANES * row, k + LANES < to.depth)
                                                     : _mm512_setzero_si512();
        }
    }
}

// Makes a right operand of [depth][columns] of a page, from element `first` on. What lies beyond
// that depth is not read.
static void pair_rows(KvType type, Split to, const char *page, size_t first, size_t stride,
                      int columns) {
    if (type == KV_INT8)
        pair_rows_of(KV_INT8, to, page + first, stride, columns);
    else
        pair_rows_of(KV_BF16, to, page + first * sizeof(uint16_t), stride, columns);
}

// Multiplies some elements of the queries by those of the first `width` keys. Meanwhile, as large a
// share of the values comes into L2.
static void score(const AttendArgs *args, Work *work, Range elements, int width, Vector *out) {
    const size_t size = kv_element_size(args->type);
    const SplitProduct product = {
        .out = (float *)out,
        .stride = PAGE_TOKENS,
        .left = {work->high, work->low, range_size(elements)},
        .right = {work->kv, NULL, range_size(elements)},
        .rows = args->count,
        .columns = width,
        .upcoming = (const char *)args->values + size * width * elements.begin,
        .upcoming_bytes = size * width * range_size(elements),
    };
    pair_rows(args->type, product.right, args->keys, elements.begin * PAGE_TOKENS, PAGE_TOKENS,
              width);
    split_left(product.left, 0, args->queries + elements.begin, args->head_size, args->count);
    split_multiply(&product);
}

static void score_int8(const AttendArgs *args, Work *work, int width) {
    const int size = args->head_size;
    for (int i = 0; i < size; i += KV_GROUP) {
        score(args, work, (Range){i, MIN(i + KV_GROUP, size)}, width, work->group.scores[0]);
        for (int v = 0; v < width / LANES; v++) {
            const Vector scale = vector_load_bf16(kv_scales(args->keys, size, i) + v * LANES);
            for (int query = 0; query < args->count; query++)
                work->scores[query][v] = vector_fma(work->group.scores[query][v], scale,
                                                    i > 0 ? work->scores[query][v] : vector_of(0));
        }
    }
}

// Turns the scores into weights, which are 0 for unseen tokens. The maxima have a pass of their
// own, so that no exponential waits for a reduction.
static void weigh(const AttendArgs *args, Work *work) {
    float maxima[MAX_QUERIES];
    for (int query = 0; query < args->count; query++) {
        Vector best = vector_of(args->maxima[query]);
        UNROLL
        for (int v = 0; v < PAGE_VECTORS; v++)
            best = _mm512_mask_max_ps(best, first_tokens(args->visible[query], v), best,
                                      work->scores[query][v]);
        maxima[query] = vector_reduce_max(best);
    }
    for (int query = 0; query < args->count; query += LANES) {
        const __mmask16 lanes = first_tokens(args->count - query, 0);
        const Vector now = _mm512_maskz_loadu_ps(lanes, maxima + query);
        vector_store(work->fades + query,
                     vector_exp(_mm512_maskz_loadu_ps(lanes, args->maxima + query) - now));
    }
    for (int query = 0; query < args->count; query++) {
        Vector total = vector_of(0), *scores = work->scores[query];
        UNROLL
        for (int v = 0; v < PAGE_VECTORS; v++) {
            scores[v] = _mm512_maskz_mov_ps(first_tokens(args->visible[query], v),
                                            vector_exp(scores[v] - maxima[query]));
            total += scores[v];
        }
        args->maxima[query] = maxima[query];
        args->totals[query] = args->totals[query] * work->fades[query] + vector_reduce_sum(total);
    }
}

// The weights times the scales of one group of the values.
static void scale_weights(const AttendArgs *args, Work *work, int element, int tokens) {
    const uint16_t *scales = kv_scales(args->values, args->head_size, element);
    for (int v = 0; v < CEIL_DIV(tokens, LANES); v++) {
        const Vector scale =
            _mm512_maskz_mov_ps(first_tokens(tokens, v), vector_load_bf16(scales + v * LANES));
        for (int query = 0; query < args->count; query++)
            work->group.scores[query][v] = work->scores[query][v] * scale;
    }
}

// Fades the sums, and adds the first `tokens` values. A group of elements at a time stays in L1.
static void gather(const AttendArgs *args, Work *work, int tokens) {
    const int size = args->head_size, count = args->count;
    SplitProduct product = {
        .out = (float *)work->group.sums,
        .stride = KV_GROUP,
        .left = {work->high, work->low, ROUND_UP(tokens, LANES)},
        .right = {work->kv, NULL, tokens},
        .rows = count,
    };
    for (int i = 0; i < size; i += KV_GROUP) {
        product.columns = MIN(KV_GROUP, size - i);
        if (args->type == KV_INT8) {
            scale_weights(args, work, i, tokens);
            split_left(product.left, 0, (float *)work->group.scores, PAGE_TOKENS, count);
        } else if (i == 0) {
            split_left(product.left, 0, (float *)work->scores, PAGE_TOKENS, count);
        }
        if (args->next_keys) {
            const size_t row_bytes = PAGE_TOKENS * kv_element_size(args->type);
            product.upcoming = (const char *)args->next_keys + i * row_bytes;
            product.upcoming_bytes = product.columns * row_bytes;
        }
        pair_rows(args->type, product.right, args->values, i, size, product.columns);
        split_multiply(&product);
        float *sums = args->sums + i;
        for (int query = 0; query < count; query++, sums += size) {
            const Vector fade = vector_of(work->fades[query]);
            for (int n = 0; n < product.columns; n += LANES)
                vector_store(sums + n, vector_fma(vector_load(sums + n), fade,
                                                  work->group.sums[query][n / LANES]));
        }
    }
}

void attend_amx(const AttendArgs *args) {
    assert(args->count <= MAX_QUERIES && args->type != KV_F32);
    int tokens = 0;
    for (const int *visible = args->visible; visible < args->visible + args->count; visible++)
        tokens = MAX(tokens, *visible);
    if (tokens == 0)
        return;

    tiles_shape(MIN(args->count, TILE_HEIGHT), TILE_ROW_BYTES);
    Work work;
    if (args->type == KV_INT8)
        score_int8(args, &work, ROUND_UP(tokens, LANES));
    else
        score(args, &work, (Range){0, args->head_size}, ROUND_UP(tokens, LANES), work.scores[0]);
    weigh(args, &work);
    gather(args, &work, tokens);
}
