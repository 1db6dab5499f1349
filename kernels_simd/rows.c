// Norms, gates and softmax on one row.
#include "kernels_simd/simd.h"

static void rms_norm(float *out, const float *x, const float *weight, float epsilon, int count) {
    const float scale = 1 / sqrtf(dot(x, x, count) / (float)count + epsilon);
    for (int i = 0; i < count; i += LANES)
        vector_store(out + i, vector_load(x + i) * scale * vector_load(weight + i));
}

static void l2_norm(float *x, float scale, float epsilon, int count) {
    copy_scaled(x, x, scale / sqrtf(dot(x, x, count) + epsilon), count);
}

static void gate_silu(float *x, const float *gate, int count) {
    for (int i = 0; i < count; i += LANES)
        vector_store(x + i, vector_load(x + i) * vector_silu(vector_load(gate + i)));
}

static void gate_sigmoid(float *x, const float *gate, int count) {
    for (int i = 0; i < count; i += LANES)
        vector_store(x + i, vector_load(x + i) * vector_sigmoid(vector_load(gate + i)));
}

static void add_scaled(float *out, const float *x, float scale, int count) {
    for (int i = 0; i < count; i += LANES)
        vector_store(out + i,
                     vector_fma(vector_load(x + i), vector_of(scale), vector_load(out + i)));
}

// The last `count` of a row, fewer than LANES, followed by -infinity.
static Vector load_tail(const float *x, int count) {
    Vector tail = vector_of(-INFINITY);
    memcpy(&tail, x, count * sizeof *x);
    return tail;
}

static float maximum(const float *x, int count) {
    const int whole = count - count % LANES;
    Vector best = whole < count ? load_tail(x + whole, count - whole) : vector_of(-INFINITY);
    bool has_nan = vector_has_nan(best);
    int i = 0;
    for (; i + 4 * LANES <= whole; i += 4 * LANES) {
        const Vector a = vector_load(x + i), b = vector_load(x + i + LANES);
        const Vector c = vector_load(x + i + 2 * LANES), d = vector_load(x + i + 3 * LANES);
        has_nan |= vector_has_nan(a * a + b * b + c * c + d * d); // infinities cannot cancel
        best = vector_max(best, vector_max(vector_max(a, b), vector_max(c, d)));
    }
    for (; i < whole; i += LANES) {
        const Vector next = vector_load(x + i);
        has_nan |= vector_has_nan(next);
        best = vector_max(best, next);
    }
    return has_nan ? NAN : vector_reduce_max(best);
}

static float exp_sum(float *out, const float *x, float shift, float scale, int count) {
    // Once a sum holds the best token's 1, it would drop a vocabulary's many tiny terms.
    enum {
        RUN = 512
    };
    const int whole = count - count % LANES;
    double total = 0;
    if (whole < count) {
        const Vector tail = vector_exp((load_tail(x + whole, count - whole) - shift) * scale);
        memcpy(out + whole, &tail, (count - whole) * sizeof *out);
        total = vector_reduce_sum(tail);
    }
    for (int run = 0; run < whole; run += RUN) {
        Vector sum = vector_of(0);
        for (int i = run; i < MIN(run + RUN, whole); i += LANES) {
            const Vector term = vector_exp((vector_load(x + i) - shift) * scale);
            vector_store(out + i, term);
            sum += term;
        }
        total += vector_reduce_sum(sum);
    }
    return (float)total;
}

ANY_CPU void TIERED(rows_init)(Kernels *kernels) {
    kernels->rms_norm = rms_norm;
    kernels->l2_norm = l2_norm;
    kernels->gate_silu = gate_silu;
    kernels->gate_sigmoid = gate_sigmoid;
    kernels->add_scaled = add_scaled;
    kernels->maximum = maximum;
    kernels->exp_sum = exp_sum;
}
