// All that passes between the engine and a module that drives an accelerator. A module is a shared
// library that exports `tessera_offload_module`, and needs nothing else of Tessera.
//
// A function that can fail returns NULL, or else a message that lasts until the thread's next call.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    OFFLOAD_INTERFACE = 1, // changes with anything in this file
    MAX_GEMM_MATRICES = 4,
};

typedef struct {
    char name[128];
    size_t free_bytes;
} DeviceInfo;

// BF16, in the device's memory.
typedef struct {
    uint16_t *weights; // [outputs][columns]
    int outputs;       // a multiple of 16, as the columns are
} DeviceMatrix;

// One stream of work, for one thread at a time. The engine sets the counts, and the module the
// rest.
typedef struct {
    size_t input_count, output_count;
    uint16_t *input; // BF16, in pinned host memory
    float *output;   // likewise
    struct QueueState *state;
} DeviceQueue;

// One round trip: output = input * matrix^T, for matrices that share their input.
typedef struct {
    DeviceMatrix matrices[MAX_GEMM_MATRICES];
    int count;
    // The input is the sum of [terms][rows][columns]. A row of output has each matrix's in turn.
    int terms, rows, columns;
} DeviceGemm;

static inline size_t gemm_outputs(const DeviceGemm *gemm) {
    size_t outputs = 0;
    for (int i = 0; i < gemm->count; i++)
        outputs += gemm->matrices[i].outputs;
    return outputs;
}

typedef struct {
    int interface;
    const char *(*probe)(DeviceInfo *info);

    const char *(*allocate)(size_t bytes, void **memory);
    const char *(*upload)(void *memory, const void *from, size_t bytes); // from any threads at once
    void (*release)(void *memory);

    const char *(*open_queue)(DeviceQueue *queue);
    void (*close_queue)(DeviceQueue *queue); // also after a failure to open it

    // The queue's buffers are the module's from a start until its wait.
    const char *(*start)(DeviceQueue *queue, const DeviceGemm *gemm);
    const char *(*wait)(DeviceQueue *queue);
} OffloadModule;

extern const OffloadModule tessera_offload_module;
