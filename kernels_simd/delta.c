// The gated delta rule, token by token and by chunks, and the convolution that feeds it.
#include <assert.h>

#include "kernels_simd/simd.h"

enum {
    SWEEP_PREFETCHES = LANES / 4, // in a turn of either sweep: enough for twice a state
    TILE_VECTORS = LANES / 4,     // of columns, whose u and two sums stay in registers
};

// With the old state, out = decay * S^T q + (k . q) u. So one sweep reads S for both k and q, and a
// second updates it, both in the order of memory. Meanwhile the next state is on its way.
static void delta_step(const DeltaArgs *args, Lookahead ahead) {
    const size_t width = args->value_size;
    const float *q = args->q, *k = args->k, *v = args->v;
    const float decay = *args->decay, beta = *args->beta;
    const int key_size = args->key_size;
    float *out = args->out, *restrict state = args->state;

    Vector by_k[MAX_HEAD_SIZE / LANES] = {0}, by_q[MAX_HEAD_SIZE / LANES] = {0};
    for (int first = 0; first < key_size; first += 4) {
        for (size_t j = 0; j < width / LANES; j++) {
            look_ahead(&ahead, SWEEP_PREFETCHES, INTO_L1);
            UNROLL
            for (int i = first; i < first + 4; i++) {
                const Vector s = vector_load(state + i * width + j * LANES);
                by_k[j] = vector_fma(s, vector_of(k[i]), by_k[j]);
                by_q[j] = vector_fma(s, vector_of(q[i]), by_q[j]);
            }
        }
    }

    const float overlap = dot(k, q, args->key_size);
    Vector u[MAX_HEAD_SIZE / LANES];
    for (size_t j = 0; j < width / LANES; j++) {
        u[j] = (vector_load(v + j * LANES) - by_k[j] * decay) * beta;
        vector_store(out + j * LANES, vector_fma(u[j], vector_of(overlap), by_q[j] * decay));
    }

    for (int first = 0; first < key_size; first += 4) {
        for (size_t j = 0; j < width / LANES; j++) {
            look_ahead(&ahead, SWEEP_PREFETCHES, INTO_L1);
            UNROLL
            for (int i = first; i < first + 4; i++) {
                float *s = state + i * width + j * LANES;
                vector_store(s, vector_fma(vector_of(k[i]), u[j], vector_load(s) * decay));
            }
        }
    }
}

// One sweep over some columns of the state. It updates them for the token before `token`, if
// there is one, and reads them for `token`, if there is one. Each sum has delta_step's order.
INLINE void sweep_columns(const DeltaArgs *args, int token, bool updates, bool reads, size_t column,
                          int vectors, Vector *u, Lookahead *ahead) {
    const size_t width = args->value_size, at = token * args->stride;
    const float *q = args->q + at, *k = args->k + at, *last_k = k - updates * args->stride;
    const float last_decay = updates ? args->decay[token - 1] : 1;
    float *restrict state = args->state + column;
    Vector by_k[TILE_VECTORS] = {0}, by_q[TILE_VECTORS] = {0};
    for (int i = 0, keys = args->key_size; i < keys; i++, state += width) {
        look_ahead(ahead, 1, INTO_L2);
        UNROLL
        for (size_t j = 0; j < (size_t)vectors; j++) {
            Vector s = vector_load(state + j * LANES);
            if (updates) {
                s = vector_fma(vector_of(last_k[i]), u[j], s * last_decay);
                vector_store(state + j * LANES, s);
            }
            if (reads) {
                by_k[j] = vector_fma(s, vector_of(k[i]), by_k[j]);
                by_q[j] = vector_fma(s, vector_of(q[i]), by_q[j]);
            }
        }
    }
    if (!reads)
        return;
    const float decay = args->decay[token], overlap = dot(k, q, args->key_size);
    UNROLL
    for (size_t j = 0; j < (size_t)vectors; j++) {
        u[j] =
            (vector_load(args->v + at + column + j * LANES) - by_k[j] * decay) * args->beta[token];
        vector_store(args->out + token * args->out_stride + column + j * LANES,
                     vector_fma(u[j], vector_of(overlap), by_q[j] * decay));
    }
}

// The columns of a state are independent, so a few stay in L1 while all the tokens go by.
INLINE void delta_columns(const DeltaArgs *args, size_t column, int vectors, Lookahead *ahead) {
    Vector u[TILE_VECTORS] = {0};
    sweep_columns(args, 0, false, true, column, vectors, u, ahead);
    for (int token = 1; token < args->tokens; token++)
        sweep_columns(args, token, true, true, column, vectors, u, ahead);
    sweep_columns(args, args->tokens, true, false, column, vectors, u, ahead);
}

static Lookahead next_state(const DeltaArgs *args, int count) {
    return args->next ? lookahead_over(args->next, args->next_bytes, count)
                      : (Lookahead){(const char *)args->state, 0};
}

static void delta_recurrent(const DeltaArgs *args) {
    const int vectors = args->value_size / LANES;
    if (args->tokens == 1) {
        delta_step(args, next_state(args, 2 * SWEEP_PREFETCHES * args->key_size / 4 * vectors));
        return;
    }
    Lookahead ahead =
        next_state(args, (args->tokens + 1) * args->key_size * CEIL_DIV(vectors, TILE_VECTORS));
    size_t v = 0;
    for (; v + TILE_VECTORS <= (size_t)vectors; v += TILE_VECTORS)
        delta_columns(args, v * LANES, TILE_VECTORS, &ahead);
    for (; v + 2 <= (size_t)vectors; v += 2)
        delta_columns(args, v * LANES, 2, &ahead);
    if (v < (size_t)vectors)
        delta_columns(args, v * LANES, 1, &ahead);
}

typedef struct {
    const float *data;
    size_t stride;
} Operand;

static void multiply(float *c, size_t c_stride, bool accumulate, Operand a, Operand b, int rows,
                     int columns, int depth) {
    SmallProduct product = {
        .a = a.data,
        .a_stride = a.stride,
        .b = b.data,
        .b_stride = b.stride,
        .b_size = sizeof(float),
        .rows = rows,
        .columns = columns,
        .depth = depth,
        .accumulate = accumulate,
    };
    product.c = c;
    product.c_stride = c_stride;
    TIERED(small_product)(&product);
}

// With tokens as the rows of Q, K, V and U, G[t] the decay from the chunk's start to token t, and
// D[t][s] the decay from token s to token t (0 for s > t):
//
//     U[t] = beta[t] * (V[t] - G[t] (K S)[t] - sum over s < t of D[t][s] (K K^T)[t][s] U[s])
//     out  = G (Q S) + (D * Q K^T) U
//     S    = G[last] S + K^T diag(D[last]) U
//
// Decays are running products, so nothing can overflow or cancel.
static void delta_chunked(const DeltaArgs *args) {
    assert(args->tokens <= DELTA_CHUNK);
    const int tokens = args->tokens, keys = args->key_size, values = args->value_size;
    const int padded = ROUND_UP(tokens, VECTOR_STEP);

    _Alignas(CACHE_LINE) float k_columns[MAX_HEAD_SIZE][DELTA_CHUNK];
    _Alignas(CACHE_LINE) float kk[DELTA_CHUNK][DELTA_CHUNK], qk[DELTA_CHUNK][DELTA_CHUNK];
    _Alignas(CACHE_LINE) float u_rows[DELTA_CHUNK * MAX_HEAD_SIZE];
    for (int t = 0; t < padded; t++)
        for (int i = 0; i < keys; i++)
            k_columns[i][t] = t < tokens ? args->k[t * args->stride + i] : 0;

    const Operand q = {args->q, args->stride}, k = {args->k, args->stride};
    const Operand k_transposed = {k_columns[0], DELTA_CHUNK};
    const Operand state = {args->state, values}, u = {u_rows, values};
    multiply(kk[0], DELTA_CHUNK, false, k, k_transposed, tokens, padded, keys);
    multiply(qk[0], DELTA_CHUNK, false, q, k_transposed, tokens, padded, keys);
    multiply(u_rows, values, false, k, state, tokens, values, keys);
    multiply(args->out, args->out_stride, false, q, state, tokens, values, keys);

    float g = 1, d[DELTA_CHUNK] = {0};
    for (int t = 0; t < tokens; t++) {
        g *= args->decay[t];
        copy_scaled(d, d, args->decay[t], padded);
        d[t] = 1;
        for (int s = 0; s < padded; s += LANES) {
            vector_store(&kk[t][s], vector_load(&kk[t][s]) * vector_load(d + s) * -args->beta[t]);
            vector_store(&qk[t][s], vector_load(&qk[t][s]) * vector_load(d + s));
        }
        float *out = args->out + t * args->out_stride, *row = u_rows + (size_t)t * values;
        const float *v = args->v + t * args->stride;
        copy_scaled(out, out, g, values);
        for (int j = 0; j < values; j += LANES)
            vector_store(row + j, (vector_load(v + j) - vector_load(row + j) * g) * args->beta[t]);
    }

    // Forward substitution. Earlier blocks of rows are one product; a block's own go row by row.
    enum {
        BLOCK = 4
    };
    for (int block = 0; block < tokens; block += BLOCK) {
        const int rows = MIN(BLOCK, tokens - block);
        float *first = u_rows + (size_t)block * values;
        multiply(first, values, true, (Operand){kk[block], DELTA_CHUNK}, u, rows, values, block);
        for (int r = 1; r < rows; r++)
            multiply(first + (size_t)r * values, values, true, (Operand){&kk[block + r][block], 0},
                     (Operand){first, values}, 1, values, r);
    }
    multiply(args->out, args->out_stride, true, (Operand){qk[0], DELTA_CHUNK}, u, tokens, values,
             tokens);

    for (int t = 0; t < tokens; t++)
        copy_scaled(u_rows + (size_t)t * values, u_rows + (size_t)t * values, d[t], values);
    copy_scaled(args->state, args->state, g, keys * values);
    multiply(args->state, values, true, k_transposed, u, keys, values, tokens);
}

static void conv_silu(const ConvArgs *args) {
    const size_t channels = args->channels;
    for (int token = 0; token < args->tokens; token++) {
        for (size_t c = 0; c < channels; c += LANES) {
            Vector sum = vector_of(0);
            for (int tap = 0; tap < args->taps; tap++)
                sum = vector_fma(vector_load(args->weights + tap * channels + c),
                                 vector_load(args->in + (token + tap) * channels + c), sum);
            vector_store(args->out + token * channels + c, vector_silu(sum));
        }
    }
}

ANY_CPU void TIERED(delta_init)(Kernels *kernels) {
    kernels->delta_recurrent = delta_recurrent;
    kernels->delta_chunked = delta_chunked;
    kernels->conv_silu = conv_silu;
}
