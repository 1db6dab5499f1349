// Takes a row of ggml's blocks the way that the loader does, into a panel, and reads it back.
#pragma once

#include "engine/load/format/blocks.h"
#include "engine/load/format/repack.h"

// `out` gets `columns`, as `layout` holds them. False if the loader would refuse the row.
bool read_packed_row(const BlockType *type, const uint8_t *blocks, Columns columns,
                     const Layout *layout, int row, float *out);
