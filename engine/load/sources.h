// Where each of a model's matrices and vectors comes from, and which teams are to hold it.
#pragma once

#include "engine/load/tensors.h"
#include "engine/model/model.h"

// Consecutive rows of a stored tensor, all of whose dimensions but the last count as rows.
typedef struct {
    const StoredTensor *tensor; // NULL for random weights
    uint64_t id;                // a hash of its name, which seeds random weights
    FloatType type;
    size_t first_row;
    int rows;
} StoredRows;

enum {
    MAX_PIECES = 3
};

typedef struct {
    Matrix *matrix;
    StoredRows pieces[MAX_PIECES];    // its rows, one piece after another
    bool interleaved;                 // or instead two pieces that take turns by half a panel
    int first_column, stored_columns; // it takes matrix->columns of each stored row
    bool exact;                       // its input must not be rounded
    bool copied;                      // every slice has it whole

    Model *model;
    Range teams; // that divide its rows
    int round;   // of loading: 0, or 1 + the layer's index in its part
} MatrixSource;

typedef enum {
    VECTOR_PLAIN,
    VECTOR_PLUS_ONE,
    VECTOR_EXP,
    VECTOR_CONV, // `first` and `count` do not apply
} VectorKind;

// One team's copy.
typedef struct {
    float **values;
    StoredRows stored;
    size_t stored_count;
    int first, count;
    VectorKind kind;

    Model *model;
    const Part *part;
    int team, round;
} VectorSource;

// A zeroed Sources is empty and ready.
typedef struct {
    MatrixSource *matrices;
    VectorSource *vectors;
    size_t matrix_count, matrix_capacity, vector_count, vector_capacity;
} Sources;

void sources_free(Sources *sources);

// The rows of a piece, counted from its first, that some panels of the matrix hold.
Range source_piece_rows(const MatrixSource *source, int piece, Range panels);

// A slice's part of each of the three runs of in_proj_qkv's rows.
void slice_qkv_rows(const DeltaConfig *whole, const Group *group, Range runs[3]);

// One thread's buffers for reading. A zeroed Staging is empty and ready.
typedef struct {
    char *buffers[MAX_PIECES + 1];
    size_t capacities[MAX_PIECES + 1];
} Staging;

void staging_free(Staging *staging);

// Reads and packs some panels of a matrix.
Status source_read_panels(const MatrixSource *source, Range panels, char *out, Staging *staging,
                          Error *error);

size_t source_vector_size(const VectorSource *source);
Status source_read_vector(const VectorSource *source, Error *error);
