// The CUDA module. cuBLAS does the arithmetic, so it has no device code of its own. It uses the
// first device, which CUDA_VISIBLE_DEVICES chooses.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/offload/module.h"

struct QueueState {
    cudaStream_t stream;
    cublasHandle_t cublas;
    uint16_t *input; // the device's twins of the queue's buffers
    float *output;
};

static _Thread_local char message[512];

static const char *cuda_failure(const char *call, cudaError_t status) {
    snprintf(message, sizeof message, "%s failed: %s", call, cudaGetErrorString(status));
    return message;
}

static const char *cublas_failure(const char *call, cublasStatus_t status) {
    snprintf(message, sizeof message, "%s failed: %s", call, cublasGetStatusString(status));
    return message;
}

#define TRY_CUDA(function, ...)                                                                    \
    do {                                                                                           \
        const cudaError_t status = function(__VA_ARGS__);                                          \
        if (status != cudaSuccess)                                                                 \
            return cuda_failure(#function, status);                                                \
    } while (0)

#define TRY_CUBLAS(function, ...)                                                                  \
    do {                                                                                           \
        const cublasStatus_t status = function(__VA_ARGS__);                                       \
        if (status != CUBLAS_STATUS_SUCCESS)                                                       \
            return cublas_failure(#function, status);                                              \
    } while (0)

static const char *probe(DeviceInfo *info) {
    int driver = 0, count = 0;
    TRY_CUDA(cudaDriverGetVersion, &driver);
    if (driver == 0)
        return "no NVIDIA driver is installed";
    const cudaError_t counted = cudaGetDeviceCount(&count);
    if (counted == cudaErrorNoDevice || (counted == cudaSuccess && count == 0))
        return "the NVIDIA driver shows no GPU";
    if (counted != cudaSuccess)
        return cuda_failure("cudaGetDeviceCount", counted);

    struct cudaDeviceProp device;
    size_t total;
    TRY_CUDA(cudaGetDeviceProperties, &device, 0);
    snprintf(info->name, sizeof info->name, "%.127s", device.name);
    if (device.major < 8) {
        snprintf(message, sizeof message, "the %s lacks BF16, which needs compute capability 8.0",
                 info->name);
        return message;
    }
    TRY_CUDA(cudaMemGetInfo, &info->free_bytes, &total);
    return NULL;
}

static const char *allocate(size_t bytes, void **memory) {
    TRY_CUDA(cudaMalloc, memory, bytes);
    return NULL;
}

// A copy from pageable memory may return before it has arrived, and the queues' streams do not wait
// for the default one.
static const char *upload(void *memory, const void *from, size_t bytes) {
    TRY_CUDA(cudaMemcpy, memory, from, bytes, cudaMemcpyHostToDevice);
    TRY_CUDA(cudaStreamSynchronize, NULL);
    return NULL;
}

static void release(void *memory) {
    cudaFree(memory);
}

static const char *open_queue(DeviceQueue *queue) {
    const size_t input_bytes = queue->input_count * sizeof *queue->input;
    const size_t output_bytes = queue->output_count * sizeof *queue->output;
    struct QueueState *state = queue->state = calloc(1, sizeof *state);
    if (!state)
        return "there is no memory for a queue";
    TRY_CUDA(cudaStreamCreateWithFlags, &state->stream, cudaStreamNonBlocking);
    TRY_CUBLAS(cublasCreate, &state->cublas);
    TRY_CUBLAS(cublasSetStream, state->cublas, state->stream);
    TRY_CUDA(cudaMallocHost, (void **)&queue->input, input_bytes);
    TRY_CUDA(cudaMallocHost, (void **)&queue->output, output_bytes);
    TRY_CUDA(cudaMalloc, (void **)&state->input, input_bytes);
    TRY_CUDA(cudaMalloc, (void **)&state->output, output_bytes);
    return NULL;
}

static void close_queue(DeviceQueue *queue) {
    struct QueueState *state = queue->state;
    if (!state)
        return;
    if (state->cublas)
        cublasDestroy(state->cublas);
    if (state->stream)
        cudaStreamDestroy(state->stream);
    cudaFree(state->input);
    cudaFree(state->output);
    cudaFreeHost(queue->input);
    cudaFreeHost(queue->output);
    free(state);
}

// cuBLAS is column-major, so it sees each of our arrays as its transpose, and computes
// output^T = matrix * input^T.
static const char *start(DeviceQueue *queue, const DeviceGemm *gemm) {
    const struct QueueState *state = queue->state;
    const size_t term_size = (size_t)gemm->rows * gemm->columns, outputs = gemm_outputs(gemm);
    const float zero = 0, one = 1;
    TRY_CUDA(cudaMemcpyAsync, state->input, queue->input,
             gemm->terms * term_size * sizeof *queue->input, cudaMemcpyHostToDevice, state->stream);
    float *out = state->output;
    for (const DeviceMatrix *m = gemm->matrices; m < gemm->matrices + gemm->count; m++) {
        for (int term = 0; term < gemm->terms; term++)
            TRY_CUBLAS(cublasGemmEx, state->cublas, CUBLAS_OP_T, CUBLAS_OP_N, m->outputs,
                       gemm->rows, gemm->columns, &one, m->weights, CUDA_R_16BF, gemm->columns,
                       state->input + term * term_size, CUDA_R_16BF, gemm->columns,
                       term == 0 ? &zero : &one, out, CUDA_R_32F, (int)outputs, CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT);
        out += m->outputs;
    }
    TRY_CUDA(cudaMemcpyAsync, queue->output, state->output,
             gemm->rows * outputs * sizeof *queue->output, cudaMemcpyDeviceToHost, state->stream);
    return NULL;
}

static const char *wait_for_gemm(DeviceQueue *queue) {
    TRY_CUDA(cudaStreamSynchronize, queue->state->stream);
    return NULL;
}

const OffloadModule tessera_offload_module = {
    OFFLOAD_INTERFACE, probe,       allocate, upload,        release,
    open_queue,        close_queue, start,    wait_for_gemm,
};
