// Matmul on tiles, in blocks of 32 rows by 32 columns: each tile that is loaded is used twice.
#include <assert.h>

#include "kernels_amx/tiles.h"
#include "kernels_avx512/matmul_bf16.h"
#include "kernels_simd/epilogue.h"

// Tile registers. Sums are named by their half of the rows, then their panel.
enum {
    SUMS_00,
    SUMS_01,
    SUMS_10,
    SUMS_11,
    INPUT_0,
    INPUT_1,
    WEIGHTS_0,
    WEIGHTS_1,
};

enum {
    BLOCK_ROWS = 2 * TILE_HEIGHT,
    MAX_VNNI_ROWS = 24, // by a count of instructions, expanding a panel costs about as many
};

INLINE void multiply_block(const MatmulArgs *args, int row, bool two_halves, int panel,
                           bool two_panels, RowSums *sums) {
    const size_t depth = args->depth, stride = args->input_stride;
    const uint16_t *input = (const uint16_t *)args->input + row * stride;
    const uint16_t *weights = (const uint16_t *)args->weights + panel * depth * PANEL_ROWS;

    TILE_ZERO(SUMS_00);
    TILE_ZERO(SUMS_01);
    TILE_ZERO(SUMS_10);
    TILE_ZERO(SUMS_11);
    for (size_t k = 0; k < depth; k += DEPTH_STEP) {
        TILE_LOAD(INPUT_0, input + k, stride * sizeof *input);
        TILE_LOAD(WEIGHTS_0, weights + k * PANEL_ROWS, TILE_ROW_BYTES);
        TILE_DOT_BF16(SUMS_00, INPUT_0, WEIGHTS_0);
        if (two_panels) {
            TILE_LOAD(WEIGHTS_1, weights + (depth + k) * PANEL_ROWS, TILE_ROW_BYTES);
            TILE_DOT_BF16(SUMS_01, INPUT_0, WEIGHTS_1);
        }
        if (two_halves) {
            TILE_LOAD(INPUT_1, input + TILE_HEIGHT * stride + k, stride * sizeof *input);
            TILE_DOT_BF16(SUMS_10, INPUT_1, WEIGHTS_0);
            if (two_panels)
                TILE_DOT_BF16(SUMS_11, INPUT_1, WEIGHTS_1);
        }
    }

    TILE_STORE(SUMS_00, sums[0].panel[0], sizeof *sums);
    TILE_STORE(SUMS_01, sums[0].panel[1], sizeof *sums);
    if (two_halves) {
        TILE_STORE(SUMS_10, sums[TILE_HEIGHT].panel[0], sizeof *sums);
        TILE_STORE(SUMS_11, sums[TILE_HEIGHT].panel[1], sizeof *sums);
    }
}

static void matmul_bf16_bf16_amx(const MatmulArgs *args) {
    assert(tiles_are_configured());
    if (args->rows <= args->vector_rows) {
        matmul_bf16_bf16_avx512(args);
        return;
    }
    for (int panel = 0; panel < args->panels; panel += 2) {
        const int panels = MIN(2, args->panels - panel);
        for (int row = 0; row < args->rows; row += BLOCK_ROWS) {
            const int rows = MIN(BLOCK_ROWS, args->rows - row);
            RowSums sums[BLOCK_ROWS];
            multiply_block(args, row, rows > TILE_HEIGHT, panel, panels == 2, sums);
            finish_tile(args, sums, row, rows, panel, panels);
        }
    }
}

static void matmul_bf16_codes(const MatmulArgs *args) {
    multiply_expanded_avx512(args, FLOAT_BF16, matmul_bf16_bf16_amx);
}

static void begin_thread(void) {
    flush_denormals();
    tiles_configure();
}

void kernels_init_amx(Kernels *kernels) {
    kernels->begin_thread = begin_thread;
    kernels->matmul_bf16.multiply = matmul_bf16_bf16_amx;
    kernels->matmul_bf16.block_bytes = 1100 << 10;
    kernels->matmul_bf16.free_rows = 64;
    kernels->matmul_bf16.vector_rows = 4; // up to here, AVX-512 keeps up with memory too
    kernels->codes_bf16 = kernels->matmul_bf16;
    kernels->codes_bf16.multiply = matmul_bf16_codes;
    kernels->most_int8_rows = MAX_VNNI_ROWS;
}
