// An offload module whose device is host memory. It works only when it is waited for, and spoils
// the output until then, as a real one may. The environment steers it:
//
//     HOST_MODULE_ABSENT   there is no device
//     HOST_MODULE_BYTES    its free memory
//     HOST_MODULE_FAULT    a file; while that exists, a trip fails, and leaves plausible output
//     HOST_MODULE_COUNTS   as it closes a queue, it prints how many trips that made
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/kernel/floats.h"
#include "engine/offload/module.h"

struct QueueState {
    DeviceGemm gemm;
    size_t gemms;
};

static const char *probe(DeviceInfo *facts) {
    const char *bytes = getenv("HOST_MODULE_BYTES");
    *facts = (DeviceInfo){"host module", bytes ? strtoull(bytes, NULL, 10) : (size_t)1 << 40};
    return getenv("HOST_MODULE_ABSENT") ? "it is switched off" : NULL;
}

// NaN wherever nothing is uploaded.
static const char *allocate(size_t bytes, void **memory) {
    *memory = malloc(bytes);
    if (*memory)
        memset(*memory, 0xFF, bytes);
    return *memory ? NULL : "malloc failed";
}

static const char *upload(void *memory, const void *from, size_t bytes) {
    memcpy(memory, from, bytes);
    return NULL;
}

static const char *open_queue(DeviceQueue *queue) {
    queue->state = calloc(1, sizeof *queue->state);
    queue->input = calloc(queue->input_count, sizeof *queue->input);
    queue->output = calloc(queue->output_count, sizeof *queue->output);
    return queue->state && queue->input && queue->output ? NULL : "calloc failed";
}

static void close_queue(DeviceQueue *queue) {
    if (queue->state && getenv("HOST_MODULE_COUNTS"))
        fprintf(stderr, "host module: %zu trips\n", queue->state->gemms);
    free(queue->state);
    free(queue->input);
    free(queue->output);
}

static const char *start(DeviceQueue *queue, const DeviceGemm *gemm) {
    queue->state->gemm = *gemm;
    queue->state->gemms++;
    memset(queue->output, 0xFF, gemm->rows * gemm_outputs(gemm) * sizeof *queue->output);
    return NULL;
}

static float dot(const uint16_t *a, const uint16_t *b, size_t count) {
    float sums[16] = {0}, sum = 0;
    for (size_t k = 0; k < count; k += 16)
        for (int lane = 0; lane < 16; lane++)
            sums[lane] += float_from_bf16(a[k + lane]) * float_from_bf16(b[k + lane]);
    for (int lane = 0; lane < 16; lane++)
        sum += sums[lane];
    return sum;
}

static const char *wait_for_gemm(DeviceQueue *queue) {
    const DeviceGemm *gemm = &queue->state->gemm;
    const size_t columns = gemm->columns, rows = gemm->rows;
    float *out = memset(queue->output, 0, rows * gemm_outputs(gemm) * sizeof *out);
    const char *fault = getenv("HOST_MODULE_FAULT");
    if (fault && access(fault, F_OK) == 0)
        return "it fell off the bus";
    for (size_t row = 0; row < rows; row++)
        for (const DeviceMatrix *m = gemm->matrices; m < gemm->matrices + gemm->count; m++)
            for (int n = 0; n < m->outputs; n++, out++)
                for (int term = 0; term < gemm->terms; term++)
                    *out += dot(m->weights + n * columns,
                                queue->input + (term * rows + row) * columns, columns);
    return NULL;
}

const OffloadModule tessera_offload_module = {
    OFFLOAD_INTERFACE, probe, allocate, upload, free, open_queue, close_queue, start, wait_for_gemm,
};
