// The one place that knows a checkpoint's tensor names and shapes.
#pragma once

#include "engine/load/safetensors.h"
#include "engine/model/model.h"

// Consecutive rows of a stored tensor, all of whose dimensions but the last count as rows.
typedef struct {
    const StoredTensor *tensor; // NULL for random weights
    FloatType type;
    size_t first_row;
    int rows;
} StoredRows;

// Where a matrix's rows come from: one part, or two.
typedef struct {
    Matrix *matrix;
    StoredRows parts[2];
    bool interleaved; // the parts take turns by panel; otherwise the second follows the first
    bool exact;       // its input must not be rounded
} MatrixSource;

typedef struct {
    MatrixSource *items;
    size_t count, capacity;
} SourceList;

// Checks every tensor that the model needs, and reads the small ones. The matrices get their shapes
// and types, but no shards yet. With NULL `tensors`, the weights are random. The caller frees
// `*model` and `sources->items`, even after a failure.
Status tensor_table_read(const ModelConfig *config, const Safetensors *tensors, Model **model,
                         SourceList *sources, Error *error);
