// The chunked gated delta rule on tiles. kernels_simd/delta.c has the formulas. Here the products
// that share a right operand are stacked, which leaves three:
//
//     [K; Q] K^T        [K; Q] S        [D * Q K^T; K^T diag(D[last])] U
//
// The state's columns are independent, and go through the last two a strip at a time. The state is
// only ever scaled and added to, in FP32.
#include <assert.h>

#include "kernels_amx/kernels.h"
#include "kernels_amx/split.h"

enum {
    CHUNK_VECTORS = DELTA_CHUNK / LANES,
    STRIP_VECTORS = 4,
    STRIP = STRIP_VECTORS * LANES,
    STACKED_ROWS = DELTA_CHUNK + MAX_HEAD_SIZE, // in the last product
};

typedef struct {
    Tile high[2 * CHUNK_VECTORS * MAX_SPLIT_STEPS], low[2 * CHUNK_VECTORS * MAX_SPLIT_STEPS];
} Tiles;

_Static_assert(STRIP <= 2 * DELTA_CHUNK && STACKED_ROWS <= 2 * MAX_HEAD_SIZE, "Tiles is too small");

typedef struct {
    const DeltaArgs *args;
    int padded; // the tokens in whole tiles: the row where a stack's lower part starts
    float faded[DELTA_CHUNK];                        // G
    Vector overlaps[2 * DELTA_CHUNK][CHUNK_VECTORS]; // [K; Q] K^T, then with the decays on it
    Tiles keys_and_queries, spread, right;           // `spread` is the last product's left operand
    union {
        Vector key_columns[MAX_HEAD_SIZE][CHUNK_VECTORS]; // K^T
        struct {
            Vector recalled[2 * DELTA_CHUNK][STRIP_VECTORS]; // [K; Q] S, then U in place of K S
            Vector added[STACKED_ROWS][STRIP_VECTORS];       // to the output, and to the state
        };
    };
} Work;

static Split split_in(Tiles *tiles, int depth) {
    return (Split){tiles->high, tiles->low, depth};
}

// Four perfect shuffles of the rows transpose them.
INLINE void transpose(Vector rows[LANES]) {
    const __m512i zip = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i zip_upper = _mm512_add_epi32(zip, _mm512_set1_epi32(LANES / 2));
    UNROLL
    for (int round = 0; round < 4; round++) {
        Vector zipped[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            zipped[i] = _mm512_permutex2var_ps(rows[i / 2], i % 2 ? zip_upper : zip,
                                               rows[i / 2 + LANES / 2]);
        UNROLL
        for (int i = 0; i < LANES; i++)
            rows[i] = zipped[i];
    }
}

static void transpose_keys(Work *work) {
    const DeltaArgs *args = work->args;
    for (int first = 0; first < work->padded; first += LANES) {
        for (int i = 0; i < args->key_size; i += LANES) {
            Vector rows[LANES];
            UNROLL
            for (int t = 0; t < LANES; t++)
                rows[t] = first + t < args->tokens
                              ? vector_load(args->k + (first + t) * args->stride + i)
                              : vector_of(0);
            transpose(rows);
            UNROLL
            for (int j = 0; j < LANES; j++)
                work->key_columns[i + j][first / LANES] = rows[j];
        }
    }
}

// out = [K; Q] * right, which is [key_size][columns]. Rows of both are `stride` apart.
static void multiply_keys_and_queries(Work *work, Vector *out, size_t out_stride,
                                      const float *right, size_t stride, int columns) {
    const int keys = work->args->key_size;
    const SplitProduct product = {
        .out = (float *)out,
        .stride = out_stride,
        .left = split_in(&work->keys_and_queries, keys),
        .right = split_in(&work->right, keys),
        .rows = 2 * work->padded,
        .columns = columns,
    };
    split_right(product.right, right, stride, columns);
    split_multiply(&product);
}

// All that does not depend on the state or the values.
static void prepare(Work *work) {
    const DeltaArgs *args = work->args;
    const int tokens = args->tokens, padded = work->padded, keys = args->key_size;
    const Split stack = split_in(&work->keys_and_queries, keys);
    split_left(stack, 0, args->k, args->stride, tokens);
    split_left(stack, padded, args->q, args->stride, tokens);
    transpose_keys(work);
    multiply_keys_and_queries(work, work->overlaps[0], DELTA_CHUNK, (float *)work->key_columns,
                              DELTA_CHUNK, padded);

    float g = 1;
    for (int t = 0; t < tokens; t++)
        work->faded[t] = g *= args->decay[t];
    for (int v = 0; v < padded / LANES; v++) {
        Vector d = vector_of(0); // of row t of D
        for (int t = 0; t < tokens; t++) {
            d = _mm512_mask_mov_ps(d * args->decay[t], (__mmask16)(1U << t >> v * LANES),
                                   vector_of(1));
            work->overlaps[t][v] *= d * -args->beta[t];
            work->overlaps[padded + t][v] *= d;
        }
        for (int i = 0; i < keys; i++)
            work->key_columns[i][v] *= d;
    }
    const Split spread = split_in(&work->spread, padded);
    split_left(spread, 0, (float *)work->overlaps[padded], DELTA_CHUNK, tokens);
    split_left(spread, padded, (float *)work->key_columns, DELTA_CHUNK, keys);
}

// Forward substitution, which turns K S into U.
INLINE void solve(Work *work, int column, int vectors) {
    const DeltaArgs *args = work->args;
    for (int t = 0; t < args->tokens; t++) {
        const float *values = args->v + t * args->stride + column;
        const float *weights = (const float *)work->overlaps[t];
        Vector u[STRIP_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++)
            u[v] = (vector_load(values + v * LANES) - work->recalled[t][v] * work->faded[t]) *
                   args->beta[t];
        for (int s = 0; s < t; s++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                u[v] = vector_fma(vector_of(weights[s]), work->recalled[s][v], u[v]);
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            work->recalled[t][v] = u[v];
    }
}

// out = scale * x + added
static inline void scale_and_add(float *out, const float *x, float scale, const Vector *added,
                                 int columns) {
    for (int n = 0; n < columns; n += LANES)
        vector_store(out + n, vector_fma(vector_load(x + n), vector_of(scale), added[n / LANES]));
}

static void update_strip(Work *work, int column, int columns) {
    const DeltaArgs *args = work->args;
    const int tokens = args->tokens, padded = work->padded;
    float *state = args->state + column;
    multiply_keys_and_queries(work, work->recalled[0], STRIP, state, args->value_size, columns);
    WITH_CONSTANT_ROWS(vectors, columns / LANES,
                       if (vectors <= STRIP_VECTORS) solve(work, column, vectors))

    const SplitProduct product = {
        .out = (float *)work->added,
        .stride = STRIP,
        .left = split_in(&work->spread, padded),
        .right = split_in(&work->right, tokens),
        .rows = padded + args->key_size,
        .columns = columns,
    };
    split_right(product.right, (float *)work->recalled, STRIP, columns);
    split_multiply(&product);
    for (int t = 0; t < tokens; t++)
        scale_and_add(args->out + t * args->out_stride + column,
                      (float *)work->recalled[padded + t], work->faded[t], work->added[t], columns);
    for (int i = 0; i < args->key_size; i++, state += args->value_size)
        scale_and_add(state, state, work->faded[tokens - 1], work->added[padded + i], columns);
}

void delta_chunked_amx(const DeltaArgs *args) {
    assert(args->tokens > 0 && args->tokens <= DELTA_CHUNK);
    tiles_shape(TILE_HEIGHT, TILE_ROW_BYTES);
    Work work;
    work.args = args;
    work.padded = ROUND_UP(args->tokens, TILE_HEIGHT);
    prepare(&work);
    for (int column = 0; column < args->value_size; column += STRIP)
        update_strip(&work, column, MIN(STRIP, args->value_size - column));
}
