// Where each of a model's matrices and vectors comes from, and which teams are to hold it.
#pragma once

#include "engine/load/checkpoint/checkpoint.h"
#include "engine/load/format/act_order.h"
#include "engine/load/format/panel_writer.h"
#include "engine/model/model.h"

// One projection's rows in a module that fuses several: `run` of every `period`, from `first` on.
// A zeroed Stripes has every row.
typedef struct {
    int first, run, period;
} Stripes;

// For an expert's gate or up, the down whose activation order its rows take. A zeroed Fold has
// none.
typedef struct {
    const StoredMatrix *down;
    size_t row; // one of that expert's in `down`
    int first;  // of the sorted columns, the one that the first row feeds
} Fold;

// Consecutive rows of a projection, in transformers' order.
typedef struct {
    const Weights *weights;
    size_t first_row;
    int rows;
    Stripes stripes;
    Fold fold;
} StoredRows;

enum {
    MAX_PIECES = 3
};

typedef enum {
    ROLE_DENSE, // a mixer's projection
    ROLE_HEAD,
    ROLE_FFN, // a dense model's, or the shared expert
    ROLE_EXPERT,
    ROLE_EMBEDDING,
    ROLE_TIED_HEAD,
    ROLE_GATE,       // in_proj_a and in_proj_b: too small to be worth quantizing
    ROLE_DRAFT_HEAD, // a copy of the head, that is quantized again whatever its format
    ROLE_ROUTER,     // a rounded input would send tokens to other experts
} Role;

typedef struct {
    Matrix *matrix;
    Role role;
    StoredRows pieces[MAX_PIECES]; // its rows, one piece after another
    bool interleaved;              // or instead two pieces that take turns by half a panel
    int first_column;              // it takes matrix_inputs() of each stored row
    OrderUse order;
    bool orders_differ; // so each of two pieces has half of the columns, and zeros in the rest
    bool copied;        // every slice has it whole
    bool only_drafts;
    bool hashed; // of all the sources that read a row, one is

    Model *model;
    Range teams; // that divide its rows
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
    const Weights *weights; // floats
    size_t stored_count;
    int first, count;
    VectorKind kind;
    float factor; // comes last
    bool only_drafts;
    bool hashed;

    Model *model;
    const Part *part;
    int team;
} VectorSource;

// A zeroed Sources is empty and ready.
typedef struct {
    MatrixSource *matrices;
    VectorSource *vectors;
    size_t matrix_count, matrix_capacity, vector_count, vector_capacity;
    Arena arena; // owns the Weights
} Sources;

void sources_free(Sources *sources);

// The rows of a piece, counted from its first, that some panels of the matrix hold.
Range source_piece_rows(const MatrixSource *source, int piece, Range panels);

// The columns that the matrix takes of a piece.
Columns source_columns(const MatrixSource *source, int piece);

// One thread's buffers for reading. A zeroed Staging is empty and ready.
typedef struct {
    RowReader reader;
    PanelWriter writer;
    LooseRow decoded, repacked; // a row that is quantized again goes back into the first
    LooseRow ordered;           // comes between them, for activation order
    int columns;                // that those have room for
    ColumnMap map, fold;        // for the piece's columns, and for its rows

    bool hashes;
    uint64_t hash; // the sum of those of all that it has read from `hashed` sources
} Staging;

void staging_free(Staging *staging);

// Reads and packs some panels of a matrix. `out` starts out zeroed.
Status source_read_panels(const MatrixSource *source, Range panels, char *out, Staging *staging,
                          Error *error);

// Lists what that will read.
void source_list_reads(const MatrixSource *source, Range panels, ReadAhead *ahead);

size_t source_vector_size(const VectorSource *source);
Status source_read_vector(const VectorSource *source, Staging *staging, Error *error);
