#include "engine/load/format/stored.h"

#include <stdlib.h>
#include <xxhash.h>

#include "engine/base/memory.h"

void stored_list_reads(const StoredMatrix *matrix, size_t begin, size_t end, ReadAhead *ahead) {
    for (const Plane *plane = matrix->planes; plane < matrix->planes + PLANE_COUNT; plane++) {
        if (!plane->tensor)
            continue;
        const size_t first = begin / plane->rows_a_line, last = (end - 1) / plane->rows_a_line;
        if (plane->transposed_item)
            read_ahead_add(ahead, plane->tensor, 0, plane->tensor->bytes);
        else
            read_ahead_add(ahead, plane->tensor, first * plane->line_bytes,
                           (last + 1 - first) * plane->line_bytes);
    }
}

// `from` is [across][stride]. Inlined, so that `size` is a constant.
static inline void transpose(uint8_t *to, const uint8_t *from, size_t lines, size_t across,
                             size_t stride, size_t size) {
    for (size_t first = 0; first < across; first += 8) // few enough streams to stay in L1
        for (size_t line = 0; line < lines; line++)
            for (size_t i = first; i < MIN(first + 8, across); i++)
                memcpy(to + (line * across + i) * size, from + (i * stride + line) * size, size);
}

static Status read_transposed(RowReader *reader, const Plane *plane, size_t first, size_t lines,
                              uint8_t *out, Error *error) {
    const size_t size = plane->transposed_item, across = plane->line_bytes / size;
    const size_t all_lines = plane->tensor->bytes / plane->line_bytes;
    // In one call, and not one for each item across. A call costs as much as copying 4 KiB, and
    // more when hundreds of threads share the file, as when six nodes each take part of an expert.
    const bool reads_all = 4 * lines >= all_lines || plane->tensor->bytes <= 1 << 20;
    const size_t stride = reads_all ? all_lines : lines;
    uint8_t *stored = reader->transposed.data =
        mem_grow(reader->transposed.data, &reader->transposed.capacity, across * stride * size, 1);
    if (reads_all)
        TRY(tensor_read(plane->tensor, 0, plane->tensor->bytes, stored, error));
    for (size_t i = 0; i < across && !reads_all; i++)
        TRY(tensor_read(plane->tensor, (i * all_lines + first) * size, lines * size,
                        stored + i * lines * size, error));

    stored += reads_all ? first * size : 0;
    if (size == 2)
        transpose(out, stored, lines, across, stride, 2);
    else
        transpose(out, stored, lines, across, stride, 4);
    return STATUS_OK;
}

Status reader_load(RowReader *reader, const StoredMatrix *matrix, size_t first_row, int rows,
                   Error *error) {
    reader->matrix = matrix;
    reader->first_row = first_row;
    for (PlaneKind kind = 0; kind < PLANE_COUNT; kind++) {
        const Plane *plane = &matrix->planes[kind];
        if (!plane->tensor)
            continue;
        const size_t first = first_row / plane->rows_a_line;
        const size_t lines = (first_row + rows - 1) / plane->rows_a_line + 1 - first;
        uint8_t *out = reader->planes[kind].data =
            mem_grow(reader->planes[kind].data, &reader->planes[kind].capacity,
                     lines * plane->line_bytes, 1);
        TRY(plane->transposed_item ? read_transposed(reader, plane, first, lines, out, error)
                                   : tensor_read(plane->tensor, first * plane->line_bytes,
                                                 lines * plane->line_bytes, out, error));
    }
    return STATUS_OK;
}

void reader_free(RowReader *reader) {
    for (PlaneKind kind = 0; kind < PLANE_COUNT; kind++)
        free(reader->planes[kind].data);
    free(reader->transposed.data);
    *reader = (RowReader){0};
}

RawRow reader_row(const RowReader *reader, size_t row, Range columns) {
    RawRow raw = {.index = row, .columns = columns};
    for (PlaneKind kind = 0; kind < PLANE_COUNT; kind++) {
        const Plane *plane = &reader->matrix->planes[kind];
        if (!plane->tensor)
            continue;
        const size_t line = row / plane->rows_a_line - reader->first_row / plane->rows_a_line;
        raw.lines[kind] = reader->planes[kind].data + line * plane->line_bytes;
    }
    return raw;
}

// The hash keys the prefixes that users have on disk, so new values go after these.
_Static_assert(PACKING_SIGNED == 1 && PACKING_LESS_ONE == 2 && PACKING_AWQ == 3, "stored");
_Static_assert(FLOAT_BF16 == 0 && FLOAT_F16 == 1 && FLOAT_F32 == 2, "stored");
_Static_assert(SCALE_E4M3 == 3 && SCALE_E8M0 == 4 && SCALE_INT8 == 5 && SCALE_ODD == 6, "stored");

uint64_t raw_row_hash(const StoredMatrix *matrix, const RawRow *raw) {
    // The same bytes mean other weights in another format, or by another convention.
    const uint64_t place[] = {matrix->id,          raw->index,           matrix->packing,
                              matrix->layout.type, matrix->layout.scale, matrix->layout.group};
    // It stands for the stored weights and the flags, and not for how finely we then round.
    const char *format = matrix->is_spared_int4 ? "int4" : matrix->format;
    uint64_t hash = XXH3_64bits_withSeed(format, strlen(format), XXH3_64bits(place, sizeof place));
    for (PlaneKind kind = 0; kind < PLANE_COUNT; kind++)
        if (raw->lines[kind])
            hash = XXH3_64bits_withSeed(raw->lines[kind], matrix->planes[kind].line_bytes, hash);
    return hash;
}
