// Attention and the gated delta rule.
#include "engine/kernel/reference.h"

static void attend(const AttendArgs *args) {
    const size_t size = args->head_size;
    for (int query = 0; query < args->count; query++) {
        const float *q = args->queries + query * size;
        float *sum = args->sums + query * size;
        for (int token = 0; token < args->visible[query]; token++) {
            float key[MAX_HEAD_SIZE], value[MAX_HEAD_SIZE], score = 0;
            kv_load(args->type, KV_KEYS, args->keys, args->head_size, token, key);
            kv_load(args->type, KV_VALUES, args->values, args->head_size, token, value);
            for (size_t i = 0; i < size; i++)
                score += q[i] * key[i];

            const float maximum = fmaxf(args->maxima[query], score);
            const float fade = expf(args->maxima[query] - maximum), weight = expf(score - maximum);
            for (size_t i = 0; i < size; i++)
                sum[i] = sum[i] * fade + weight * value[i];
            args->totals[query] = args->totals[query] * fade + weight;
            args->maxima[query] = maximum;
        }
    }
}

static void delta(const DeltaArgs *args) {
    const size_t width = args->value_size;
    for (int token = 0; token < args->tokens; token++) {
        const float *q = args->q + token * args->stride, *k = args->k + token * args->stride;
        const float *v = args->v + token * args->stride;
        float *out = args->out + token * args->out_stride;

        float recalled[MAX_HEAD_SIZE] = {0};
        for (int i = 0; i < args->key_size; i++) {
            for (size_t j = 0; j < width; j++) {
                args->state[i * width + j] *= args->decay[token];
                recalled[j] += args->state[i * width + j] * k[i];
            }
        }
        memset(out, 0, width * sizeof *out);
        for (int i = 0; i < args->key_size; i++) {
            for (size_t j = 0; j < width; j++) {
                args->state[i * width + j] += k[i] * args->beta[token] * (v[j] - recalled[j]);
                out[j] += args->state[i * width + j] * q[i];
            }
        }
    }
}

static void conv_silu(const ConvArgs *args) {
    const size_t channels = args->channels;
    for (int token = 0; token < args->tokens; token++) {
        for (size_t c = 0; c < channels; c++) {
            float sum = 0;
            for (int tap = 0; tap < args->taps; tap++)
                sum += args->weights[tap * channels + c] * args->in[(token + tap) * channels + c];
            args->out[token * channels + c] = sum * sigmoid(sum);
        }
    }
}

void mixers_init_reference(Kernels *kernels) {
    kernels->attend = attend;
    kernels->delta_recurrent = delta;
    kernels->delta_chunked = delta;
    kernels->conv_silu = conv_silu;
}
