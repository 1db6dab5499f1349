// What NVIDIA's manuals say of the calls that the CUDA module makes, in host memory. Linked with
// the module, it checks its sizes, strides and transposes where there is no GPU.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "engine/kernel/floats.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){.name = "fake GPU", .major = 8};
    return device == 0 ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    *available = *total = (size_t)1 << 40;
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t status) {
    return status == cudaSuccess ? "no error" : "an error";
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ? "no error" : "an error";
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    *memory = malloc(bytes);
    if (*memory)
        memset(*memory, 0xFF, bytes);
    return *memory ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
    return cudaMalloc(memory, bytes);
}

cudaError_t cudaFree(void *memory) {
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory) {
    return cudaFree(memory);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    (void)kind;
    memcpy(to, from, bytes);
    return cudaSuccess;
}

// The copy to the host arrives only when its stream is waited for.
struct CUstream_st {
    void *to;
    const void *from;
    size_t bytes;
};

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    (void)flags;
    *stream = calloc(1, sizeof **stream);
    return *stream ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return cudaFree(stream);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    if (kind == cudaMemcpyHostToDevice)
        return cudaMemcpy(to, from, bytes, kind);
    *stream = (struct CUstream_st){to, from, bytes};
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (stream && stream->to)
        memcpy(stream->to, stream->from, stream->bytes);
    return cudaSuccess;
}

struct cublasContext {
    cudaStream_t stream;
};

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = calloc(1, sizeof **handle);
    return *handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

// Of op(matrix), which is stored by columns.
static float element(const void *matrix, cublasOperation_t op, size_t lead, size_t i, size_t j) {
    return float_load(FLOAT_BF16, matrix, op == CUBLAS_OP_N ? i + j * lead : j + i * lead);
}

// C = alpha op(A) op(B) + beta C, where op(A) is m by k. At a beta of 0, C is not read.
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    (void)algorithm;
    if (a_type != CUDA_R_16BF || b_type != CUDA_R_16BF || c_type != CUDA_R_32F ||
        compute != CUBLAS_COMPUTE_32F)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (!handle->stream || lda < (op_a == CUBLAS_OP_N ? m : k) ||
        ldb < (op_b == CUBLAS_OP_N ? k : n) || ldc < m)
        return CUBLAS_STATUS_INVALID_VALUE;
    for (size_t j = 0; j < (size_t)n; j++) {
        for (size_t i = 0; i < (size_t)m; i++) {
            float sum = 0, *out = (float *)c + i + j * ldc;
            for (size_t l = 0; l < (size_t)k; l++)
                sum += element(a, op_a, lda, i, l) * element(b, op_b, ldb, l, j);
            const float kept = *(const float *)beta;
            *out = *(const float *)alpha * sum + (kept == 0 ? 0 : kept * *out);
        }
    }
    return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
