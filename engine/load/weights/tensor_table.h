// The one place that knows which weights a model has, their shapes, and how a part is cut from
// each.
#pragma once

#include "engine/load/weights/sources.h"
#include "engine/model/precision.h"

// Checks every tensor that the model needs, gives its matrices their shapes and layouts, and
// appends to `sources`. The only data that it reads is the g_idx of a gate and an up in activation
// order, to compare them.
Status tensor_table_read(Model *model, const Checkpoint *checkpoint, const Precision *precision,
                         Sources *sources, Error *error);
