// The cycles are those of bench/inner_loops.py, but tiles run at half their peak, as a plain loop
// on a Sapphire Rapids does from L2.
#include "engine/counting/prices.h"

static const double clock_hertz = 2.5e9;

enum {
    TILE_HEIGHT = 16,
    TILE_MULTIPLY_ADDS = 256, // a cycle
    CALL_CYCLES = 40,
    MATMUL_CYCLES = 400, // to start its streams, and to wait for its last sums
};

static double rows_on_tiles(const KernelCall *call) {
    return TILE_HEIGHT * ceil((double)call->rows / TILE_HEIGHT);
}

// For 32 columns of one panel.
static double block_cycles(const Kernels *kernels, const KernelCall *call) {
    const MatmulKernel *kernel = call->kernel;
    const double rows = call->rows;
    const bool on_vectors = call->rows <= call->vector_rows;
    const double tiles = rows_on_tiles(call) * DEPTH_STEP * PANEL_ROWS / TILE_MULTIPLY_ADDS;
    if (kernel->pack_row == kernels->codes_int8.pack_row) {
        const bool has_half_groups = call->layout->group == HALF_BLOCK;
        return on_vectors        ? 10 + (has_half_groups ? 7 : 5.5) * rows
               : has_half_groups ? 32 + 4.5 * rows
                                 : 16 + 2.4 * rows;
    }
    if (kernel->pack_row == kernels->codes_int16.pack_row)
        return 16 + 11 * rows;
    const double expansion = layout_is_float(call->layout, FLOAT_BF16) ? 0 : 92;
    if (kernel->input_type == FLOAT_BF16)
        return expansion + (on_vectors ? 32 * rows : tiles);
    return fmax(expansion, 16) + 19 * rows; // in FP32
}

static double cycles(const Kernels *kernels, const KernelCall *call) {
    const double rows = call->rows, width = call->width, depth = call->depth;
    const double vectors = width / VECTOR_STEP, tile_rows = rows_on_tiles(call);
    switch (call->kind) {
    case CALL_MATMUL: // with 4 cycles to write out each vector of sums
        return MATMUL_CYCLES +
               width * (depth / DEPTH_STEP * block_cycles(kernels, call) + 4 * rows);
    case CALL_PACK:
        return vectors * (call->kernel->row_bytes ? 10 : 3);
    case CALL_ATTEND: // pairing KV, two split products, the softmax, and splitting and summing
        return 1.5 * depth * vectors + 4 * tile_rows * width * depth / TILE_MULTIPLY_ADDS +
               rows * (12 * depth / VECTOR_STEP + 6 * vectors);
    case CALL_DELTA_RECURRENT:
        return 2.5 * rows * depth * vectors;
    case CALL_DELTA_CHUNKED: { // three split products, splitting their operands, and the solve
        const double products =
            2 * tile_rows * depth * (tile_rows + width) + (tile_rows + depth) * tile_rows * width;
        const double operands = (5 * tile_rows + width) * depth + tile_rows * (tile_rows + width);
        return 3 * products / TILE_MULTIPLY_ADDS + 6.5 * operands / 32 +
               (rows * rows / 3 + 2 * depth) * vectors;
    }
    case CALL_CONV:
        return rows * vectors * (depth + 20);
    case CALL_NORM:
        return 5 * vectors + 40;
    case CALL_GATE:
        return 22 * vectors;
    case CALL_ADD:
        break;
    }
    return 2 * vectors;
}

double stated_seconds(const Kernels *kernels, const KernelCall *call) {
    return (CALL_CYCLES + cycles(kernels, call)) / clock_hertz;
}
