// Turns a weight that tensor_table.c names into a source: finds its tensors, and chooses its
// layout, its device and its teams.
#pragma once

#include "engine/load/weights/sources.h"
#include "engine/model/precision.h"

// The first failure sticks, and what follows it checks nothing.
typedef struct {
    Model *model;
    const ModelConfig *config; // the whole model's
    const Checkpoint *checkpoint;
    const Precision *precision;
    Sources *sources;

    const Part *part; // that is being read, or NULL
    int layer;

    Status status;
    Error *error;
} SourceBuilder;

// Names are those of the present layer.
bool builder_has(const SourceBuilder *builder, const char *name);

// All the rows of a linear module, or with a shape of three sizes, of one tensor for many experts.
StoredRows builder_find_rows(SourceBuilder *builder, Role role, const char *name, Shape shape);

// The part's share of something that is divided by heads.
Range builder_own_heads(const SourceBuilder *builder, int count);

// Each team of the part gets a copy of the range `own` of the tensor.
void builder_add_vector(SourceBuilder *builder, Copies *copies, const char *name, Shape shape,
                        Range own, VectorKind kind);

// Takes `columns` of the source's rows.
void builder_add_matrix(SourceBuilder *builder, MatrixSource source, Range columns);
