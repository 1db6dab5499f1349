// The one place that knows a checkpoint's tensor names and shapes, and how a part is cut from each.
#pragma once

#include "engine/load/sources.h"

// Checks every tensor that the model needs, gives its matrices their shapes and types, and appends
// to `sources`. It reads no data. With NULL `tensors`, the weights are random BF16.
Status tensor_table_read(Model *model, const Tensors *tensors, Sources *sources, Error *error);
