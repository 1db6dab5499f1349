// Gives a model's matrices their shards, and fills them.
#pragma once

#include "engine/load/tensor_table.h"
#include "numa/pool.h"

// Picks each matrix's kernel, and divides its rows among the teams by their sizes. No memory is
// taken yet, but model_bytes() now tells how much will be. With `exact`, no input is rounded.
void weights_place(Model *model, const SourceList *sources, const Pool *pool,
                   const Kernels *kernels, bool exact);

// Each team reads and packs its own shards.
Status weights_load(Model *model, const SourceList *sources, Pool *pool, Error *error);
