// oneDNN's matmul, for the vision tower and as another way to multiply by BF16 weights. It runs
// inside our threads, one single-threaded call for each block of ONEDNN_ROWS by ONEDNN_COLUMNS
// outputs, on its own copy of the weights. Call all of this from a pool's job, where OpenMP starts
// no further threads.
#pragma once

#include "engine/base/status.h"
#include "engine/kernel/kernel.h"

enum {
    ONEDNN_ROWS = 64,
    ONEDNN_PANELS = 8,
    ONEDNN_COLUMNS = ONEDNN_PANELS * PANEL_ROWS,
};

// One thread's product for one depth. All with the same depth and input take the same weights.
typedef struct OnednnProduct OnednnProduct;

// `input_type` is BF16 or F32, and is the type of the copied weights too.
Status onednn_create(const Kernels *kernels, FloatType input_type, int depth,
                     OnednnProduct **product, Error *error);
void onednn_destroy(OnednnProduct **product);

size_t onednn_block_bytes(const OnednnProduct *product);

// Makes one block of weights from up to ONEDNN_PANELS panels of BF16.
Status onednn_copy_block(OnednnProduct *product, void *block, const void *panels, int panel_count,
                         Error *error);

// The same from up to ONEDNN_COLUMNS rows, [count][columns], which are padded to the depth.
Status onednn_copy_rows(OnednnProduct *product, void *block, const float *rows, int count,
                        int columns, Error *error);

// Multiplies [ONEDNN_ROWS][depth] by one block, and returns the product's own sums,
// [ONEDNN_ROWS][ONEDNN_COLUMNS]. Tessera's matmuls then need begin_thread again.
float *onednn_multiply_block(OnednnProduct *p, const void *input, const void *block);

// As MatmulKernel's multiply, but `weights` are blocks, and input rows are read up to a multiple of
// ONEDNN_ROWS. Their stride must be the depth: with any other, oneDNN 2.6 leaves its fast path.
void onednn_multiply(OnednnProduct *product, const MatmulArgs *args);
