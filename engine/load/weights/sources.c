#include "engine/load/weights/sources.h"

#include <stdlib.h>
#include <xxhash.h>

#include "engine/base/memory.h"
#include "engine/base/random.h"
#include "engine/load/format/block_packers.h"
#include "engine/load/format/finite.h"
#include "engine/load/format/quantize.h"

enum {
    STEP_BYTES = 192 << 10 // of panels: they and their stored rows stay in a core's L2
};

void sources_free(Sources *sources) {
    free(sources->matrices);
    free(sources->vectors);
    arena_free(&sources->arena);
    *sources = (Sources){0};
}

static void free_rows(Staging *staging) {
    free(staging->decoded.codes);
    free(staging->decoded.groups);
    free(staging->repacked.codes);
    free(staging->repacked.groups);
    free(staging->ordered.codes);
    free(staging->ordered.groups);
}

void staging_free(Staging *staging) {
    reader_free(&staging->reader);
    column_map_free(&staging->map);
    column_map_free(&staging->fold);
    writer_free(&staging->writer);
    free_rows(staging);
}

static LooseRow allocate_row(int columns) {
    const size_t depth = panel_depth(columns);
    return (LooseRow){mem_alloc(depth, sizeof(float)),
                      mem_alloc(depth / HALF_BLOCK, sizeof(GroupBits))};
}

static void make_room(Staging *staging, int columns) {
    if (columns <= staging->columns)
        return;
    free_rows(staging);
    staging->decoded = allocate_row(columns);
    staging->repacked = allocate_row(columns);
    staging->ordered = allocate_row(columns);
    staging->columns = columns;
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

// The inverse of rows_before.
static int matrix_row(const MatrixSource *source, int piece, int row) {
    if (source->interleaved)
        return row / HALF_PANEL * PANEL_ROWS + piece * HALF_PANEL + row % HALF_PANEL;
    for (int earlier = 0; earlier < piece; earlier++)
        row += source->pieces[earlier].rows;
    return row;
}

Columns source_columns(const MatrixSource *source, int piece) {
    return (Columns){{source->first_column, source->first_column + matrix_inputs(source->matrix)},
                     source->pieces[piece].weights->column_order};
}

// A slice's part of each of the three runs of in_proj_qkv's rows.
static void slice_qkv_rows(const DeltaConfig *whole, const Group *group, Range runs[3]) {
    const int keys = whole->key_heads * whole->key_size;
    const Range all[] = {{0, keys}, {keys, 2 * keys}, {2 * keys, delta_qkv_width(whole)}};
    for (int i = 0; i < 3; i++)
        runs[i] = range_share(all[i], 1, group->slice, group->slices);
}

// Sorts the columns of a piece in activation order. Whoever packs a shard's first panel also writes
// the order in which its inputs are gathered.
static Status map_columns(const MatrixSource *source, int piece, Range panels, ColumnMap *map,
                          Error *error) {
    const Matrix *matrix = source->matrix;
    const StoredMatrix *stored = &source->pieces[piece].weights->matrix;
    const Range range = source_columns(source, piece).range;
    TRY(act_order_sort(stored, source->pieces[piece].first_row, map, error));
    if (source->order == ORDER_FOLDED)
        column_map_fold(map, stored, range, matrix->layout.group);
    if (source->order != ORDER_GATHERED)
        return STATUS_OK;

    const int half = matrix->columns / 2;
    const Range own = source->orders_differ ? (Range){piece * half, (piece + 1) * half}
                                            : (Range){0, matrix->columns};
    column_map_gather(map, stored, range, matrix->layout.group, own.begin, matrix->columns);
    for (const Shard *shard = matrix->shards; shard < matrix->shards + matrix->shard_count; shard++)
        if (shard->panels.begin == panels.begin)
            memcpy(shard_order(matrix, shard) + own.begin, map->inputs + own.begin,
                   range_size(own) * sizeof *map->inputs);
    return STATUS_OK;
}

// Takes a whole row out of activation order, and says what it is then.
static LooseRow reorder_row(const MatrixSource *source, const Staging *staging, LooseRow row,
                            Layout *layout, Columns *columns) {
    const StoredMatrix *stored = staging->reader.matrix;
    if (source->order == ORDER_EXPANDED) {
        act_order_expand(&staging->map, stored, row, (float *)staging->ordered.codes);
        *layout = float_layout(FLOAT_F32);
    } else {
        column_map_apply(&staging->map, stored, row, staging->ordered);
        layout->group = staging->map.group;
        columns->range = (Range){0, staging->map.count};
    }
    return staging->ordered;
}

// `row` is as stored, and is in the reader's window.
static Status read_row(const MatrixSource *source, int piece, size_t row, Staging *staging,
                       LooseRow *out, Error *error) {
    const StoredMatrix *stored = staging->reader.matrix;
    Columns columns = source_columns(source, piece);
    const bool needs_all = shuffle_applies(columns.order) || stored->has_act_order;
    const RawRow raw =
        reader_row(&staging->reader, row, needs_all ? (Range){0, stored->columns} : columns.range);
    LooseRow decoded;
    TRY(row_decode_checked(stored, &raw, staging->decoded, &decoded, error));
    if (staging->hashes && source->hashed)
        staging->hash += raw_row_hash(stored, &raw);
    Layout from = stored->layout;
    if (stored->has_act_order)
        decoded = reorder_row(source, staging, decoded, &from, &columns);
    const Layout *to = &source->matrix->layout;
    if (source->role != ROLE_DRAFT_HEAD) {
        *out = row_repack(&from, decoded, columns, to, staging->repacked);
        return STATUS_OK;
    }
    const Layout floats = float_layout(FLOAT_F32);
    const LooseRow row_of_floats = row_repack(&from, decoded, columns, &floats, staging->repacked);
    *out = staging->decoded;
    row_quantize(FLOAT_F32, row_of_floats.codes, stored->columns, columns.range, to->codes, *out);
    return STATUS_OK;
}

// Where a piece's row is stored. Cuts `count` to the rows that follow it there too. Folded rows lie
// all over their expert's, so for those it gives all of them.
static size_t locate_rows(const StoredRows *piece, int row, int *count) {
    if (piece->fold.down) {
        *count = piece->fold.down->columns;
        return piece->first_row - piece->fold.first;
    }
    const Stripes stripes = piece->stripes;
    size_t index = piece->first_row + row;
    if (stripes.run > 0) {
        *count = MIN(*count, stripes.run - (int)(index % stripes.run));
        index = stripes.first + index / stripes.run * stripes.period + index % stripes.run;
    }
    *count = shuffle_run(piece->weights->row_order, index, *count);
    return shuffle_index(piece->weights->row_order, index);
}

// Eight rows in the reader's window, from `row` on, become those of `panel` from `to` on.
static bool pack_blocks(const MatrixSource *source, int piece, const BlockPacker *packer,
                        size_t row, char *panel, int to, Staging *staging) {
    const StoredMatrix *stored = staging->reader.matrix;
    const Columns columns = source_columns(source, piece);
    RawRow raw = reader_row(&staging->reader, row, columns.range);
    if (!block_packer_run(packer, stored, raw.lines[PLANE_CODES], columns, panel, to))
        return false;
    for (int i = 0; i < HALF_PANEL && staging->hashes && source->hashed; i++) {
        raw = reader_row(&staging->reader, row + i, columns.range);
        staging->hash += raw_row_hash(stored, &raw);
    }
    return true;
}

static Status read_piece(const MatrixSource *source, int piece, Range panels, char *out,
                         Staging *staging, Error *error) {
    const Matrix *matrix = source->matrix;
    const Weights *weights = source->pieces[piece].weights;
    const Range rows = source_piece_rows(source, piece, panels);
    const Fold fold = source->pieces[piece].fold;
    make_room(staging, MAX(weights->matrix.columns, matrix->columns));
    if (weights->matrix.has_act_order)
        TRY(map_columns(source, piece, panels, &staging->map, error));
    if (fold.down)
        TRY(act_order_sort(fold.down, fold.row, &staging->fold, error));
    const BlockPacker *packer =
        block_packer_find(&weights->matrix, source_columns(source, piece), &matrix->layout);
    writer_begin(&staging->writer, &matrix->layout, matrix->columns);
    for (int row = rows.begin; row < rows.end;) {
        int count = rows.end - row;
        const size_t first = locate_rows(&source->pieces[piece], row, &count);
        TRY(reader_load(&staging->reader, &weights->matrix, first, count, error));
        for (int i = 0, taken; i < count && row < rows.end; i += taken, row += taken) {
            const int to = matrix_row(source, piece, row), in_panel = to % PANEL_ROWS;
            char *panel = out + (to / PANEL_ROWS - panels.begin) * matrix->panel_bytes;
            const bool is_packed =
                packer && !fold.down && to % HALF_PANEL == 0 && count - i >= HALF_PANEL &&
                pack_blocks(source, piece, packer, first + i, panel, in_panel, staging);
            taken = is_packed ? HALF_PANEL : 1;
            if (is_packed)
                continue;
            LooseRow loose;
            const size_t from = first + (fold.down ? staging->fold.sorted[fold.first + row] : i);
            TRY(read_row(source, piece, from, staging, &loose, error));
            writer_put(&staging->writer, panel, in_panel, loose);
        }
    }
    writer_flush(&staging->writer);
    return STATUS_OK;
}

// A transposed tensor costs as many reads for a few rows as for many, and so do folded rows.
static int panels_a_step(const MatrixSource *source, Range panels) {
    if (source->pieces->weights->matrix.planes[PLANE_CODES].transposed_item ||
        source->pieces->fold.down)
        return range_size(panels);
    return (int)CEIL_DIV(STEP_BYTES, source->matrix->panel_bytes);
}

Status source_read_panels(const MatrixSource *source, Range panels, char *out, Staging *staging,
                          Error *error) {
    const int step = panels_a_step(source, panels);
    for (int first = panels.begin; first < panels.end; first += step) {
        const Range some = {first, MIN(first + step, panels.end)};
        for (int piece = 0; piece < MAX_PIECES && source->pieces[piece].rows > 0; piece++)
            TRY(read_piece(source, piece, some, out, staging, error));
        out += range_size(some) * source->matrix->panel_bytes;
    }
    return STATUS_OK;
}

void source_list_reads(const MatrixSource *source, Range panels, ReadAhead *ahead) {
    for (int piece = 0; piece < MAX_PIECES && source->pieces[piece].rows > 0; piece++) {
        const Range rows = source_piece_rows(source, piece, panels);
        size_t begin = SIZE_MAX, end = 0;
        for (int row = rows.begin, count; row < rows.end; row += count) {
            count = rows.end - row;
            const size_t first = locate_rows(&source->pieces[piece], row, &count);
            begin = MIN(begin, first);
            end = MAX(end, first + count);
        }
        if (begin < end)
            stored_list_reads(&source->pieces[piece].weights->matrix, begin, end, ahead);
    }
}

size_t source_vector_size(const VectorSource *source) {
    const DeltaConfig *delta = &source->part->config.delta;
    if (source->kind == VECTOR_CONV)
        return (size_t)delta_qkv_width(delta) * delta->conv_taps;
    return source->count;
}

// [all channels][1][taps] becomes [the part's heads][tap][the head's channels].
static void arrange_conv(const VectorSource *source, const float *stored) {
    const DeltaConfig *delta = &source->part->config.delta;
    const size_t taps = delta->conv_taps;
    Range runs[3];
    slice_qkv_rows(&source->model->config.delta, source->part->group, runs);

    AUTO_FREE float *one_tap = mem_alloc(delta_qkv_width(delta), sizeof *one_tap);
    for (size_t tap = 0; tap < taps; tap++) {
        float *next = one_tap;
        for (const Range *run = runs; run < runs + 3; run++)
            for (int channel = run->begin; channel < run->end; channel++)
                *next++ = stored[channel * taps + tap];
        for (int head = 0; head < delta_conv_heads(delta); head++) {
            const Range own = delta_head_channels(delta, head);
            memcpy(*source->values + own.begin * taps + tap * range_size(own), one_tap + own.begin,
                   range_size(own) * sizeof *one_tap);
        }
    }
}

// All of the stored ones, in transformers' order.
static Status read_floats(const VectorSource *source, float *out, Error *error) {
    const StoredMatrix *stored = &source->weights->matrix;
    const StoredTensor *tensor = stored->planes[PLANE_CODES].tensor;
    if (!tensor) {
        Random random = {stored->id};
        for (size_t i = 0; i < source->stored_count; i++)
            out[i] = (float)random_unit(&random) - 0.5F;
        return STATUS_OK;
    }
    const size_t across = source->kind == VECTOR_CONV ? stored->columns : 1;
    AUTO_FREE void *raw = mem_alloc(tensor->bytes, 1);
    TRY(tensor_read(tensor, 0, tensor->bytes, raw, error));
    for (size_t i = 0; i < source->stored_count; i++) {
        const size_t row = shuffle_index(source->weights->row_order, i / across);
        out[i] = float_load(stored->layout.type, raw, row * across + i % across);
    }
    return STATUS_OK;
}

static float convert(const VectorSource *source, float value) {
    if (source->weights->is_converted)
        return source->kind == VECTOR_EXP ? -value : value;
    return source->kind == VECTOR_EXP        ? expf(value)
           : source->kind == VECTOR_PLUS_ONE ? value + 1
                                             : value;
}

Status source_read_vector(const VectorSource *source, Staging *staging, Error *error) {
    AUTO_FREE float *stored = mem_alloc(source->stored_count, sizeof *stored);
    TRY(read_floats(source, stored, error));
    if (staging->hashes && source->hashed)
        staging->hash += XXH3_64bits_withSeed(stored, source->stored_count * sizeof *stored,
                                              source->weights->matrix.id);
    if (source->kind == VECTOR_CONV)
        arrange_conv(source, stored);
    for (int i = 0; i < source->count; i++)
        (*source->values)[i] = convert(source, stored[source->first + i]) * source->factor;
    // Checked as converted, since an A_log of -inf is only a head that never forgets.
    return isfinite(largest_magnitude(*source->values, (int)source_vector_size(source)))
               ? STATUS_OK
               : refuse_not_finite(source->weights->matrix.planes[PLANE_CODES].tensor, error);
}
