// Packs the commonest of ggml's blocks straight into half a panel, with no decoded rows between.
#pragma once

#include "engine/load/format/repack.h"
#include "engine/load/format/stored.h"

typedef struct BlockPacker BlockPacker;

// NULL if the type has none, or if those columns in the layout `to` are not its blocks as they are.
const BlockPacker *block_packer_find(const StoredMatrix *matrix, Columns columns, const Layout *to);

// `rows` is eight stored rows, for the panel's rows from `row` on, which is 0 or 8.
// False if a scale is not finite; row_decode_checked then gives the error.
bool block_packer_run(const BlockPacker *packer, const StoredMatrix *matrix, const uint8_t *rows,
                      Columns columns, char *panel, int row);
