// Operations on one row, and the reference table.
#include "engine/kernel/reference.h"

static void begin_thread(void) {
    // Portable code has no registers to set.
}

static float sum_squares(const float *x, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += (double)x[i] * x[i];
    return (float)sum;
}

static void rms_norm(float *out, const float *x, const float *weight, float epsilon, int count) {
    const float scale = 1 / sqrtf(sum_squares(x, count) / (float)count + epsilon);
    for (int i = 0; i < count; i++)
        out[i] = x[i] * scale * weight[i];
}

static void l2_norm(float *x, float scale, float epsilon, int count) {
    scale /= sqrtf(sum_squares(x, count) + epsilon);
    for (int i = 0; i < count; i++)
        x[i] *= scale;
}

static void gate_silu(float *x, const float *gate, int count) {
    for (int i = 0; i < count; i++)
        x[i] *= gate[i] * sigmoid(gate[i]);
}

static void gate_sigmoid(float *x, const float *gate, int count) {
    for (int i = 0; i < count; i++)
        x[i] *= sigmoid(gate[i]);
}

static void add_scaled(float *out, const float *x, float scale, int count) {
    for (int i = 0; i < count; i++)
        out[i] += scale * x[i];
}

static float maximum(const float *x, int count) {
    float best = -INFINITY;
    for (int i = 0; i < count; i++) {
        if (isnan(x[i]))
            return NAN;
        best = MAX(best, x[i]);
    }
    return best;
}

static float exp_sum(float *out, const float *x, float shift, float scale, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) {
        out[i] = expf((x[i] - shift) * scale);
        sum += out[i];
    }
    return (float)sum;
}

void kernels_init_reference(Kernels *kernels) {
    *kernels = (Kernels){
        .begin_thread = begin_thread,
        .rms_norm = rms_norm,
        .l2_norm = l2_norm,
        .gate_silu = gate_silu,
        .gate_sigmoid = gate_sigmoid,
        .add_scaled = add_scaled,
        .maximum = maximum,
        .exp_sum = exp_sum,
    };
    matmul_init_reference(kernels);
    codes_init_reference(kernels);
    mixers_init_reference(kernels);
}
