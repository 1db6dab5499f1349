// The thresholds come from the counts of cycles in docs/performance.md.
#include "kernels_amx/kernels.h"
#include "kernels_amx/tiles.h"
#include "kernels_simd/simd.h"

static void matmul_bf16_codes(const MatmulArgs *args) {
    multiply_expanded_avx512(args, FLOAT_BF16, matmul_bf16_bf16_amx);
}

static void begin_thread(void) {
    flush_denormals();
    tiles_release();
}

ANY_CPU void kernels_init_amx(Kernels *kernels) {
    kernels->begin_thread = begin_thread;

    kernels->matmul_bf16.multiply = matmul_bf16_bf16_amx;
    kernels->matmul_bf16.block_bytes = 1100 << 10; // beside two pairs of panels, in an L2 of 2 MiB
    kernels->matmul_bf16.free_rows = 128;
    kernels->matmul_bf16.has_tiles = kernels->codes_int8.has_tiles = true;
    kernels->matmul_bf16.vector_rows = 4; // up to here, AVX-512 keeps up with memory too
    kernels->codes_bf16 = kernels->matmul_bf16;
    kernels->codes_bf16.multiply = matmul_bf16_codes;
    kernels->matmul_f16 = kernels->matmul_bf16;
    kernels->matmul_f16.multiply = matmul_bf16_f16_amx;

    kernels->codes_int8.multiply = matmul_int8_codes_amx;
    kernels->codes_int8.free_rows = 96;
    kernels->codes_int8.vector_rows = 4;
    kernels->codes_int8.prefetch_bytes = 1024;
    kernels->most_int8_rows = 64;
    kernels->codes_int16.free_rows = 24;
    kernels->codes_int16.prefetch_bytes = 1024;
    for (int type = 0; type < FLOAT_TYPE_COUNT; type++)
        kernels->matmul_exact[type].free_rows = 13;
    kernels->codes_exact.free_rows = 13;
    kernels->matmul_int16 = (MatmulKernel){0}; // tiles of BF16 are faster

    kernels->attend_split = attend_amx;
    kernels->delta_split = delta_chunked_amx;
}
