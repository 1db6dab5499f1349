// --prefill-gemm onednn: gives oneDNN its own copy of the layers' dense BF16 matrices, which
// multiply() then uses for large batches.
#pragma once

#include "engine/model/replica.h"

// About how much of a team's memory the copy takes.
size_t onednn_prefill_bytes(const Part *part, int team);

// The replica's weights must be loaded. Its workspaces own the copy.
Status onednn_prefill_enable(Replica *replica, Error *error);

// For a matrix whose shards have oneDNN's blocks.
OnednnProduct *onednn_product_for(const Workspace *workspace, const Scratch *own,
                                  const Matrix *matrix);
