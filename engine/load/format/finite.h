// Refuses weights that are NaN or infinite, row by row while they are in the CPU's cache. One of
// them would fail every request that reaches it.
#pragma once

#include "engine/load/format/stored.h"

// Checks and decodes a row, as StoredMatrix's `check` and `decode` do.
Status row_decode_checked(const StoredMatrix *matrix, const RawRow *raw, LooseRow space,
                          LooseRow *row, Error *error);

// Always fails.
Status refuse_not_finite(const StoredTensor *tensor, Error *error);
