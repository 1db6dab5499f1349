#include "engine/load/weights/weights.h"

#include <stdatomic.h>

#include "engine/base/memory.h"
#include "engine/load/weights/load_jobs.h"
#include "numa/pool.h"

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
        if (matrix->device_stream)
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

// The panels go through the host's memory, and are decoded there.
static Status upload_panels(const MatrixSource *source, Range panels, Staging *staging,
                            Error *error) {
    const Matrix *matrix = source->matrix;
    const int rows = range_size(panels) * PANEL_ROWS;
    AUTO_FREE void *packed = mem_alloc(range_size(panels), matrix->panel_bytes);
    AUTO_FREE float *decoded = mem_alloc((size_t)rows * matrix->columns, sizeof *decoded);
    TRY(source_read_panels(source, panels, packed, staging, error));
    for (int row = 0; row < rows; row++)
        shard_read_row(matrix, &(Shard){.data = packed}, row,
                       decoded + (size_t)row * matrix->columns);
    return device_upload(matrix->device_stream->device, matrix->device, panels.begin * PANEL_ROWS,
                         decoded, rows, matrix->columns, error);
}

static Status load_run(const LoadRun *run, int team, Staging *staging, Error *error) {
    if (run->vector)
        return source_read_vector(run->vector, staging, error);
    const Matrix *matrix = run->matrix->matrix;
    if (matrix->device_stream)
        return upload_panels(run->matrix, run->panels, staging, error);
    const Shard *shard = matrix_shard(matrix, team);
    char *out = shard->data + (run->panels.begin - shard->panels.begin) * matrix->panel_bytes;
    return source_read_panels(run->matrix, run->panels, out, staging, error);
}

// What the threads share. They never wait for one another, but only for the disk.
typedef struct {
    const LoadOptions *options;
    ReadAhead *ahead;
    TeamJobs teams[MAX_TEAMS];
    atomic_size_t claimed[MAX_TEAMS]; // jobs
    size_t bytes;
    atomic_size_t bytes_done;
    double share_reported;
    _Atomic uint64_t hash;
    atomic_bool has_failed, have_drafts_failed;
} Loader;

static bool is_crowded(const LoadOptions *options, double share) {
    return options->is_crowded && options->is_crowded(options->crowded_context, share);
}

// Only on the caller's thread.
static void report(Loader *loader, double share) {
    const LoadOptions *options = loader->options;
    loader->share_reported = share;
    if (options->beside && options->beside->status != STATUS_OK)
        loader->has_failed = true;
    if (is_crowded(options, share))
        read_ahead_drop_done(loader->ahead);
    if (options->on_progress)
        options->on_progress(options->progress_context, share);
}

static bool may_fail(Loader *loader, const LoadRun *run, const Error *error) {
    Error *failure = loader->options->draft_failure;
    if (!failure || !(run->vector ? run->vector->only_drafts : run->matrix->only_drafts))
        return false;
    if (!atomic_exchange(&loader->have_drafts_failed, true))
        *failure = *error;
    return true;
}

static Status load_own(const Worker *worker, Loader *loader, Staging *staging, Error *error) {
    const TeamJobs *team = &loader->teams[worker->team];
    for (size_t i;
         !loader->has_failed && (i = loader->claimed[worker->team]++) < team->job_count;) {
        const LoadJob *job = &team->jobs[i];
        read_ahead_wait(loader->ahead, job->reads);
        for (int run = job->runs.begin; run < job->runs.end; run++) {
            const Status status = load_run(&team->runs[run], worker->team, staging, error);
            if (status != STATUS_OK && !may_fail(loader, &team->runs[run], error))
                return status;
        }
        read_ahead_done(loader->ahead, job->reads);
        const size_t done = atomic_fetch_add(&loader->bytes_done, job->bytes) + job->bytes;
        const double share = (double)done / (double)loader->bytes;
        if (worker->index == 0 && share >= loader->share_reported + 0.01 && share < 1)
            report(loader, share);
    }
    return STATUS_OK;
}

static Status load_on_thread(const Worker *worker, void *context, Error *error) {
    Loader *loader = context;
    AUTO(staging_free) Staging staging = {.hashes = loader->options->hash != NULL};
    const Status status = load_own(worker, loader, &staging, error);
    if (status != STATUS_OK)
        loader->has_failed = true;
    loader->hash += staging.hash;
    return status;
}

Status weights_load(const Sources *sources, const Plan *plan, const LoadOptions *options,
                    Error *error) {
    Loader loader = {options, .ahead = read_ahead_create()};
    loader.bytes = load_jobs_list(sources, plan, loader.teams, loader.ahead);
    if (is_crowded(options, 0)) {
        // First touch takes another node rather than drop what an earlier reader left in the cache.
        if (!plan->bound)
            read_ahead_drop_all(loader.ahead);
        read_ahead_drop_done(loader.ahead);
    }
    read_ahead_start(loader.ahead);

    Pool *pool = pool_create(plan, (Range){0, plan->group_count});
    Status status = pool_try(pool, load_on_thread, &loader, error);
    pool_leave();
    pool_destroy(&pool);
    if (status == STATUS_OK && options->beside)
        status = background_finish(options->beside, error);
    if (status == STATUS_OK)
        report(&loader, 1);
    if (options->hash)
        *options->hash += loader.hash;
    read_ahead_close(&loader.ahead);
    for (int team = 0; team < plan->team_count; team++)
        load_jobs_free(&loader.teams[team]);
    return status;
}
