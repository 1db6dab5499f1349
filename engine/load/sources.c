#include "engine/load/sources.h"

#include <stdlib.h>

#include "engine/base/random.h"

void sources_free(Sources *sources) {
    free(sources->matrices);
    free(sources->vectors);
    *sources = (Sources){0};
}

void staging_free(Staging *staging) {
    for (size_t i = 0; i < COUNT_OF(staging->buffers); i++)
        free(staging->buffers[i]);
}

static char *staging_buffer(Staging *staging, int index, size_t bytes) {
    return staging->buffers[index] =
               mem_grow(staging->buffers[index], &staging->capacities[index], bytes + 1, 1);
}

// How many rows of `piece` come before `row` of the matrix.
static int rows_before(const MatrixSource *source, int piece, int row) {
    if (source->interleaved) {
        const int in_panel = row % PANEL_ROWS - piece * HALF_PANEL;
        row = row / PANEL_ROWS * HALF_PANEL + MAX(0, MIN(in_panel, HALF_PANEL));
    } else {
        for (int earlier = 0; earlier < piece; earlier++)
            row -= source->pieces[earlier].rows;
    }
    return MAX(0, MIN(row, source->pieces[piece].rows));
}

Range source_piece_rows(const MatrixSource *source, int piece, Range panels) {
    return (Range){rows_before(source, piece, panels.begin * PANEL_ROWS),
                   rows_before(source, piece, panels.end * PANEL_ROWS)};
}

static int piece_of_row(const MatrixSource *source, int row) {
    int piece = 0;
    while (piece < MAX_PIECES - 1 &&
           rows_before(source, piece, row + 1) == rows_before(source, piece, row))
        piece++;
    return piece;
}

void slice_qkv_rows(const DeltaConfig *whole, const Group *group, Range runs[3]) {
    const int keys = whole->key_heads * whole->key_size;
    const Range all[] = {{0, keys}, {keys, 2 * keys}, {2 * keys, delta_qkv_width(whole)}};
    for (int i = 0; i < 3; i++)
        runs[i] = range_share(all[i], 1, group->slice, group->slices);
}

// A random sign and fraction, at a size that keeps a row's length near 1. They depend on the
// tensor and the row alone, so every placement gets the same model.
static void fill_random(uint16_t *row, int columns, uint64_t seed) {
    const uint64_t each = 0x0001000100010001;
    const uint64_t exponent = bf16_from_float(1 / sqrtf((float)columns)) & 0x7F80;
    Random random = {random_bits(&(Random){seed})};
    for (int i = 0; i < columns; i += 4) {
        const uint64_t four = (random_bits(&random) & 0x807F * each) | exponent * each;
        memcpy(row + i, &four, sizeof four);
    }
}

static Status read_rows(const StoredRows *piece, Range rows, int columns, char *out, Error *error) {
    const size_t row_bytes = columns * float_size(piece->type),
                 first = piece->first_row + rows.begin;
    if (piece->tensor)
        return tensor_read(piece->tensor, first * row_bytes, range_size(rows) * row_bytes, out,
                           error);
    for (size_t i = 0; i < (size_t)range_size(rows); i++)
        fill_random((uint16_t *)out + i * columns, columns, piece->id + first + i);
    return STATUS_OK;
}

// `to` is `from`'s type, or F32.
static void copy_row(void *out, FloatType to, const void *in, FloatType from, int columns) {
    if (to == from)
        memcpy(out, in, columns * float_size(to));
    else
        for (int i = 0; i < columns; i++)
            float_store(to, out, i, float_load(from, in, i));
}

Status source_read_panels(const MatrixSource *source, Range panels, char *out, Staging *staging,
                          Error *error) {
    const char *next[MAX_PIECES] = {0};
    for (int piece = 0; piece < MAX_PIECES; piece++) {
        const Range rows = source_piece_rows(source, piece, panels);
        char *buffer = staging_buffer(staging, piece,
                                      sizeof(float) * range_size(rows) * source->stored_columns);
        TRY(read_rows(&source->pieces[piece], rows, source->stored_columns, buffer, error));
        next[piece] = buffer;
    }

    const Matrix *matrix = source->matrix;
    const size_t bytes = panel_bytes(matrix->type, matrix->columns);
    char *padded = staging_buffer(staging, MAX_PIECES, bytes);
    for (int panel = panels.begin; panel < panels.end; panel++, out += bytes) {
        memset(padded, 0, bytes);
        for (int i = 0; i < MIN(PANEL_ROWS, matrix->rows - panel * PANEL_ROWS); i++) {
            const int piece = piece_of_row(source, panel * PANEL_ROWS + i);
            const FloatType type = source->pieces[piece].type;
            copy_row(padded + i * bytes / PANEL_ROWS, matrix->type,
                     next[piece] + source->first_column * float_size(type), type, matrix->columns);
            next[piece] += source->stored_columns * float_size(type);
        }
        panel_pack(matrix->type, out, padded, matrix->columns);
    }
    return STATUS_OK;
}

size_t source_vector_size(const VectorSource *source) {
    const DeltaConfig *delta = &source->part->config.delta;
    if (source->kind == VECTOR_CONV)
        return (size_t)delta_strips(delta) * delta->conv_taps * delta_strip_channels(delta);
    return source->count;
}

// [all channels][1][taps] becomes [the part's strips][tap][the strip's channels].
static void arrange_conv(const VectorSource *source, const float *stored) {
    const DeltaConfig *delta = &source->part->config.delta;
    const size_t taps = delta->conv_taps, channels = delta_strip_channels(delta);
    Range runs[3];
    slice_qkv_rows(&source->model->config.delta, source->part->group, runs);

    float *one_tap = mem_alloc(delta_qkv_width(delta), sizeof *one_tap);
    for (size_t tap = 0; tap < taps; tap++) {
        float *next = one_tap;
        for (const Range *run = runs; run < runs + 3; run++)
            for (int channel = run->begin; channel < run->end; channel++)
                *next++ = stored[channel * taps + tap];
        for (int strip = 0; strip < delta_strips(delta); strip++)
            delta_gather_strip(delta, strip, *source->values + (strip * taps + tap) * channels,
                               one_tap);
    }
    free(one_tap);
}

static Status read_floats(const StoredRows *stored, size_t count, float *out, Error *error) {
    if (!stored->tensor) {
        Random random = {stored->id};
        for (size_t i = 0; i < count; i++)
            out[i] = (float)random_unit(&random) - 0.5F;
        return STATUS_OK;
    }
    void *raw = mem_alloc(stored->tensor->bytes, 1);
    const Status status = tensor_read(stored->tensor, 0, stored->tensor->bytes, raw, error);
    for (size_t i = 0; i < count; i++)
        out[i] = float_load(stored->type, raw, i);
    free(raw);
    return status;
}

Status source_read_vector(const VectorSource *source, Error *error) {
    float *stored = mem_alloc(source->stored_count, sizeof *stored);
    const Status status = read_floats(&source->stored, source->stored_count, stored, error);
    if (source->kind == VECTOR_CONV)
        arrange_conv(source, stored);
    for (int i = 0; i < source->count; i++) {
        const float value = stored[source->first + i];
        (*source->values)[i] = source->kind == VECTOR_EXP        ? expf(value)
                               : source->kind == VECTOR_PLUS_ONE ? value + 1
                                                                 : value;
    }
    free(stored);
    return status;
}
