#include "engine/load/weights.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "numa/pool.h"

enum {
    RUN_BYTES = 1 << 20 // about how much a thread reads at once
};

static void lay_out(const Sources *sources) {
    for (size_t i = 0; i < sources->matrix_count; i++) {
        const Matrix *matrix = sources->matrices[i].matrix;
        Region *regions = sources->matrices[i].model->regions;
        for (Shard *shard = matrix->shards; shard < matrix->shards + matrix->shard_count; shard++)
            shard->data = region_take(&regions[shard->team], shard_bytes(matrix, shard), 1);
    }
    for (size_t i = 0; i < sources->vector_count; i++) {
        const VectorSource *source = &sources->vectors[i];
        *source->values = region_take(&source->model->regions[source->team],
                                      source_vector_size(source), sizeof(float));
    }
}

void weights_place(const Sources *sources, const Kernels *kernels, bool exact) {
    for (size_t i = 0; i < sources->matrix_count; i++) {
        const MatrixSource *source = &sources->matrices[i];
        Model *model = source->model;
        Matrix *matrix = source->matrix;
        matrix_choose_kernels(matrix, kernels, exact || source->role == ROLE_ROUTER);
        if (matrix->lane)
            continue;

        Range panels[MAX_TEAMS];
        plan_deal(model->plan, source->teams, matrix_panels(matrix), panels);
        matrix->shards = arena_alloc(&model->arena, range_size(source->teams), sizeof(Shard));
        for (int team = source->teams.begin; team < source->teams.end; team++)
            if (range_size(panels[team]) > 0)
                matrix->shards[matrix->shard_count++] =
                    (Shard){.team = team, .panels = panels[team]};
        if (source->role == ROLE_TIED_HEAD)
            model->head = model->embedding;
    }
    lay_out(sources);
}

Status weights_map(const Sources *sources, Model *const *models, int model_count, Error *error) {
    for (int i = 0; i < model_count; i++) {
        Model *model = models[i];
        for (int team = model->teams.begin; team < model->teams.end; team++)
            TRY(region_map(&model->regions[team], plan_home(model->plan, team, true), "the weights",
                           error));
    }
    lay_out(sources);
    return STATUS_OK;
}

typedef struct {
    const Sources *sources;
    int round;
    bool hashes;
    _Atomic uint64_t hash;
    atomic_size_t claimed[MAX_TEAMS];
} Round;

// Every thread of a team counts through the team's jobs, and does those that it has claimed.
typedef struct {
    atomic_size_t *claimed;
    size_t passed, own;
    bool has_claim;
} Turns;

static bool takes_next(Turns *turns) {
    if (!turns->has_claim)
        turns->own = atomic_fetch_add(turns->claimed, 1);
    turns->has_claim = turns->passed++ != turns->own;
    return !turns->has_claim;
}

// The panels go through the host's memory, and are decoded there.
static Status upload_panels(const MatrixSource *source, Range panels, Staging *staging,
                            Error *error) {
    const Matrix *matrix = source->matrix;
    const int rows = range_size(panels) * PANEL_ROWS;
    const Shard packed = {.data = mem_alloc(range_size(panels), matrix->panel_bytes)};
    float *decoded = mem_alloc((size_t)rows * matrix->columns, sizeof *decoded);
    Status status = source_read_panels(source, panels, packed.data, staging, error);
    for (int row = 0; row < rows; row++)
        shard_read_row(matrix, &packed, row, decoded + (size_t)row * matrix->columns);
    if (status == STATUS_OK)
        status = device_upload(matrix->lane->device, matrix->device, panels.begin * PANEL_ROWS,
                               decoded, rows, matrix->columns, error);
    free(packed.data);
    free(decoded);
    return status;
}

// A team loads its shard. For a matrix on the device, the first of its teams does it all.
static Status load_matrix(const MatrixSource *source, int team, Turns *turns, Staging *staging,
                          Error *error) {
    const Matrix *matrix = source->matrix;
    const Shard *shard = matrix_shard(matrix, team);
    const bool uploads = matrix->lane && team == source->teams.begin;
    const Range own = shard ? shard->panels : (Range){0, uploads ? matrix_panels(matrix) : 0};
    const int step = (int)CEIL_DIV(RUN_BYTES, matrix->panel_bytes);
    for (int first = own.begin; first < own.end; first += step) {
        const Range run = {first, MIN(first + step, own.end)};
        if (!takes_next(turns))
            continue;
        TRY(shard ? source_read_panels(source, run,
                                       shard->data + (first - own.begin) * matrix->panel_bytes,
                                       staging, error)
                  : upload_panels(source, run, staging, error));
    }
    return STATUS_OK;
}

static Status load_own(const Worker *worker, Round *round, Staging *staging, Error *error) {
    const Sources *sources = round->sources;
    Turns turns = {.claimed = &round->claimed[worker->team]};
    for (size_t i = 0; i < sources->matrix_count; i++)
        if (sources->matrices[i].round == round->round)
            TRY(load_matrix(&sources->matrices[i], worker->team, &turns, staging, error));
    for (size_t i = 0; i < sources->vector_count; i++) {
        const VectorSource *source = &sources->vectors[i];
        if (source->round == round->round && source->team == worker->team && takes_next(&turns))
            TRY(source_read_vector(source, staging, error));
    }
    return STATUS_OK;
}

static Status load_on_thread(const Worker *worker, void *context, Error *error) {
    Round *round = context;
    Staging staging = {.hashes = round->hashes};
    const Status status = load_own(worker, round, &staging, error);
    round->hash += staging.hash;
    staging_free(&staging);
    return status;
}

static void evict(const Sources *sources, Range rounds) {
    for (size_t i = 0; i < sources->matrix_count; i++) {
        const MatrixSource *source = &sources->matrices[i];
        if (source->round < rounds.begin || source->round >= rounds.end)
            continue;
        // Many pieces share a tensor, and one of them starts it.
        for (const StoredRows *piece = source->pieces; piece < source->pieces + MAX_PIECES; piece++)
            if (piece->weights && piece->first_row == 0)
                stored_evict(&piece->weights->matrix);
    }
}

Status weights_load(const Sources *sources, const Plan *plan, const Loading *loading,
                    Error *error) {
    int rounds = 0;
    for (int g = 0; g < plan->group_count; g++)
        rounds = MAX(rounds, 1 + range_size(plan->groups[g].layers));
    // First touch takes another node rather than drop what an earlier reader left in the cache.
    if (loading->is_numa && !plan->bound)
        evict(sources, (Range){0, rounds});

    Pool *pool = pool_create(plan, (Range){0, plan->group_count});
    Status status = STATUS_OK;
    for (int round = 0; round < rounds && status == STATUS_OK; round++) {
        Round work = {.sources = sources, .round = round, .hashes = loading->hash != NULL};
        status = pool_try(pool, load_on_thread, &work, error);
        if (loading->hash)
            *loading->hash += work.hash;
        if (loading->is_numa)
            evict(sources, (Range){round, round + 1});
        if (loading->on_progress)
            loading->on_progress(loading->progress_context, (round + 1.0) / rounds);
    }
    pool_leave();
    pool_destroy(&pool);
    return status;
}
