// Matrices that are one tensor: floats, or ggml's blocks.
#pragma once

#include "engine/load/format/expect.h"
#include "engine/load/format/stored.h"

// The last of the shape's sizes is the columns, and all others count as rows.
Status stored_from_tensor(const StoredTensor *tensor, Shape shape, StoredMatrix *matrix,
                          Error *error);
