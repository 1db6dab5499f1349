#include "kernels_avx512/kernels.h"
#include "kernels_simd/simd.h"

ANY_CPU void kernels_init_avx512(Kernels *kernels) {
    simd_init(kernels);
    kernels->matmul_bf16 = (MatmulKernel){
        .pack_row = pack_row_bf16_avx512,
        .multiply = matmul_bf16_bf16_avx512,
        .input_type = FLOAT_BF16,
        .block_bytes = 540 << 10,
        .free_rows = 6,
    };
    kernels->codes_int8.multiply = matmul_int8_codes_avx512;
    kernels->codes_int8.prefetch_bytes = 8192; // Zen 5 reads one stream fastest
    kernels->codes_int16.prefetch_bytes = 8192;
    kernels->top_int8_level = 255;
    kernels->most_fp8_rows = TILE_ROWS;
    kernels->most_float_rows = 64;
}
