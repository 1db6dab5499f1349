#include "engine/load/weights.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "engine/base/random.h"

enum {
    PIECE_BYTES = 1 << 20 // about how much a thread reads at once
};

static void lay_out(Model *model, const SourceList *sources) {
    for (size_t i = 0; i < sources->count; i++) {
        const Matrix *matrix = sources->items[i].matrix;
        for (Shard *shard = matrix->shards; shard < matrix->shards + matrix->shard_count; shard++)
            shard->data = region_take(&model->regions[shard->team], range_size(shard->panels),
                                      panel_bytes(matrix->type, matrix->columns));
    }
}

void weights_place(Model *model, const SourceList *sources, const Pool *pool,
                   const Kernels *kernels, bool exact) {
    model->team_count = pool_team_count(pool);
    model->regions = arena_alloc(&model->arena, model->team_count, sizeof *model->regions);
    for (size_t i = 0; i < sources->count; i++) {
        const MatrixSource *source = &sources->items[i];
        Matrix *matrix = source->matrix;
        matrix->kernel = matrix->type != FLOAT_BF16 || exact || source->exact
                             ? &kernels->matmul_exact[matrix->type]
                             : &kernels->matmul_bf16;

        matrix->shards = arena_alloc(&model->arena, model->team_count, sizeof *matrix->shards);
        Range threads = {0};
        for (int team = 0; team < model->team_count; team++) {
            threads = (Range){threads.end, threads.end + pool_team_size(pool, team)};
            const Range panels =
                range_parts((Range){0, matrix_panels(matrix)}, source->interleaved ? 2 : 1, threads,
                            pool_thread_count(pool));
            if (range_size(panels) > 0)
                matrix->shards[matrix->shard_count++] = (Shard){.team = team, .panels = panels};
        }
    }
    if (model->config.tied_head)
        model->head = model->embedding;
    lay_out(model, sources);
}

// One thread's buffers.
typedef struct {
    char *stored[2]; // rows of each part, as the file has them
    char *padded;    // one panel's rows, in the matrix's type
    size_t capacities[3];
} Staging;

// How many rows of `part` come before `row` of the matrix.
static int part_rows_before(const MatrixSource *source, int part, int row) {
    if (source->interleaved) {
        const int in_pair = row % (2 * PANEL_ROWS) - part * PANEL_ROWS;
        return row / (2 * PANEL_ROWS) * PANEL_ROWS + MAX(0, MIN(in_pair, PANEL_ROWS));
    }
    return MAX(0, MIN(row - part * source->parts[0].rows, source->parts[part].rows));
}

// A random sign and fraction, at a size that keeps a row's length near 1.
static void fill_random(uint16_t *row, int columns, uint64_t seed) {
    const uint64_t each = 0x0001000100010001;
    const uint64_t exponent = bf16_from_float(1 / sqrtf((float)columns)) & 0x7F80;
    Random random = {random_bits(&(Random){seed})};
    for (int i = 0; i < columns; i += 4) {
        const uint64_t four = (random_bits(&random) & 0x807F * each) | exponent * each;
        memcpy(row + i, &four, sizeof four);
    }
}

static Status stage_rows(const StoredRows *part, Range rows, int columns, uint64_t seed, char *out,
                         Error *error) {
    const size_t row_bytes = columns * float_size(part->type);
    if (part->tensor)
        return safetensors_read(part->tensor, (part->first_row + rows.begin) * row_bytes,
                                range_size(rows) * row_bytes, out, error);
    for (int row = rows.begin; row < rows.end; row++)
        fill_random((uint16_t *)out + (size_t)(row - rows.begin) * columns, columns, seed + row);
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

static Status load_piece(const MatrixSource *source, uint64_t seed, Range panels, char *out,
                         Staging *staging, Error *error) {
    const Matrix *matrix = source->matrix;
    const char *next[2];
    for (int part = 0; part < 2; part++) {
        const Range rows = {part_rows_before(source, part, panels.begin * PANEL_ROWS),
                            part_rows_before(source, part, panels.end * PANEL_ROWS)};
        next[part] = staging->stored[part] =
            mem_grow(staging->stored[part], &staging->capacities[part],
                     sizeof(float) * (range_size(rows) + 1) * matrix->columns, 1);
        TRY(stage_rows(&source->parts[part], rows, matrix->columns, (2 * seed + part) << 32,
                       staging->stored[part], error));
    }

    const size_t bytes = panel_bytes(matrix->type, matrix->columns);
    staging->padded = mem_grow(staging->padded, &staging->capacities[2], bytes, 1);
    for (int panel = panels.begin; panel < panels.end; panel++, out += bytes) {
        memset(staging->padded, 0, bytes);
        for (int i = 0; i < MIN(PANEL_ROWS, matrix->rows - panel * PANEL_ROWS); i++) {
            const int part =
                source->interleaved ? panel % 2 : panel * PANEL_ROWS + i >= source->parts[0].rows;
            const FloatType type = source->parts[part].type;
            copy_row(staging->padded + i * bytes / PANEL_ROWS, matrix->type, next[part], type,
                     matrix->columns);
            next[part] += matrix->columns * float_size(type);
        }
        panel_pack(matrix->type, out, staging->padded, matrix->columns);
    }
    return STATUS_OK;
}

typedef struct {
    const SourceList *sources;
    atomic_size_t *pieces_claimed; // [team_count]
    atomic_bool failed;
} Load;

// Every thread of a team counts through the team's pieces, and loads those that it claims.
static Status load_pieces(const Worker *worker, Load *load, Staging *staging, Error *error) {
    atomic_size_t *claimed = &load->pieces_claimed[worker->team];
    size_t piece = 0, own_piece = atomic_fetch_add(claimed, 1);
    for (size_t i = 0; i < load->sources->count && !load->failed; i++) {
        const MatrixSource *source = &load->sources->items[i];
        const Shard *shard = matrix_shard(source->matrix, worker->team);
        if (!shard)
            continue;
        const size_t bytes = panel_bytes(source->matrix->type, source->matrix->columns);
        const int step = (int)CEIL_DIV(PIECE_BYTES, bytes);
        for (int panel = shard->panels.begin; panel < shard->panels.end; panel += step) {
            if (piece++ != own_piece)
                continue;
            TRY(load_piece(source, i, (Range){panel, MIN(panel + step, shard->panels.end)},
                           shard->data + (panel - shard->panels.begin) * bytes, staging, error));
            own_piece = atomic_fetch_add(claimed, 1);
        }
    }
    return STATUS_OK;
}

static Status load_on_thread(const Worker *worker, void *context, Error *error) {
    Load *load = context;
    Staging staging = {0};
    const Status status = load_pieces(worker, load, &staging, error);
    if (status != STATUS_OK)
        load->failed = true;
    free(staging.stored[0]);
    free(staging.stored[1]);
    free(staging.padded);
    return status;
}

Status weights_load(Model *model, const SourceList *sources, Pool *pool, Error *error) {
    for (int team = 0; team < model->team_count; team++)
        TRY(region_map(&model->regions[team], "the weights", error));
    lay_out(model, sources);

    Load load = {sources, mem_alloc(model->team_count, sizeof *load.pieces_claimed), false};
    const Status status = pool_try(pool, load_on_thread, &load, error);
    free(load.pieces_claimed);
    return status;
}
