// --prefill-gemm onednn: gives oneDNN its own copy of the layers' dense BF16 matrices, which
// multiply() then uses for large batches.
#pragma once

#include "engine/model/workspace.h"

// About how much memory the copy takes.
size_t onednn_prefill_bytes(const Model *model);

// The workspace owns the copy, so it must live as long as the model is used.
Status onednn_prefill_enable(Model *model, const Kernels *kernels, Workspace *workspace, Pool *pool,
                             Error *error);

// For a matrix whose shards have oneDNN's blocks.
OnednnProduct *onednn_product_for(const Workspace *workspace, const Scratch *own,
                                  const Matrix *matrix);
