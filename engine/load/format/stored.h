// A matrix as a checkpoint stores it: some tensors, and a function that turns their bytes into the
// rows of one of the packed layouts.
#pragma once

#include "engine/files/read_ahead.h"
#include "engine/files/tensors.h"
#include "engine/kernel/layout.h"

typedef enum {
    PLANE_CODES, // or floats, or whole ggml blocks
    PLANE_SCALES,
    PLANE_ZEROS,
    PLANE_GLOBAL_SCALE,
    PLANE_GROUP_INDEX, // g_idx
    PLANE_COUNT,
} PlaneKind;

// A tensor seen as lines, each of which serves some consecutive rows of the matrix.
typedef struct {
    const StoredTensor *tensor; // NULL if the format has no such plane
    size_t line_bytes;
    int rows_a_line;     // WHOLE_ROW if there is one line
    int transposed_item; // if not 0, the lines are the tensor's columns, of items of this size
} Plane;

// What is stored for one row.
typedef struct {
    const uint8_t *lines[PLANE_COUNT];
    size_t index;
    Range columns; // that are wanted; a decoder may leave the rest out
} RawRow;

// How safetensors formats hold their codes and zero points.
typedef enum {
    PACKING_PLAIN,
    PACKING_SIGNED,   // bytes in two's complement
    PACKING_LESS_ONE, // GPTQ's first version subtracts 1 from each zero point
    PACKING_AWQ,      // a word holds eight rows, the even ones first
} Packing;

typedef struct StoredMatrix {
    const char *format; // its name, for people; it is hashed too, so it never changes
    uint64_t id;        // a hash of its name in the checkpoint, which seeds random weights
    int columns;
    Layout layout;
    Plane planes[PLANE_COUNT];
    Packing packing;
    FloatType global_type;
    bool divides_by_global;
    bool is_routed;      // it holds one or more routed experts
    bool has_act_order;  // its g_idx may put any column in any group; see act_order.h
    bool is_spared_int4; // int4 was asked for, and it gets int8
    const void *details; // for `decode`

    // `space` has room for a whole row. The result points into it, or into `raw`.
    LooseRow (*decode)(const struct StoredMatrix *matrix, const RawRow *raw, LooseRow space);
    // Refuses what only the data can show. May be NULL.
    Status (*check)(const struct StoredMatrix *matrix, const RawRow *raw, Error *error);
} StoredMatrix;

// Lists the bytes of the rows from `begin` up to `end`.
void stored_list_reads(const StoredMatrix *matrix, size_t begin, size_t end, ReadAhead *ahead);

// One thread's window on some rows of a matrix. A zeroed RowReader is empty and ready.
typedef struct {
    const StoredMatrix *matrix;
    size_t first_row;
    struct {
        uint8_t *data;
        size_t capacity;
    } planes[PLANE_COUNT], transposed;
} RowReader;

Status reader_load(RowReader *reader, const StoredMatrix *matrix, size_t first_row, int rows,
                   Error *error);
void reader_free(RowReader *reader);

// Valid until the next load.
RawRow reader_row(const RowReader *reader, size_t row, Range columns);

// Of the row's place and all its bytes.
uint64_t raw_row_hash(const StoredMatrix *matrix, const RawRow *raw);

// Little-endian, at any alignment.
static inline uint32_t load_bits(const uint8_t *array, size_t size, size_t index) {
    uint32_t bits = 0;
    memcpy(&bits, array + index * size, size);
    return bits;
}
