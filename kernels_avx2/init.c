#include "kernels_avx2/kernels.h"
#include "kernels_simd/simd.h"

void kernels_init_avx2(Kernels *kernels) {
    simd_init(kernels);
    kernels->begin_thread = flush_denormals;
    // AVX2 has no BF16 arithmetic, so rounding the input would gain nothing.
    kernels->matmul_bf16 = kernels->matmul_exact[FLOAT_BF16];
    kernels->codes_int8.multiply = matmul_int8_codes_avx2;
    kernels->top_int8_level = 63; // see dot_run
    kernels->most_float_rows = 12;
}
