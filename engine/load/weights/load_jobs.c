#include "engine/load/weights/load_jobs.h"

#include <stdlib.h>

enum {
    // A job fills one huge page. Threads that fault on the same one would each clear a copy of it.
    JOB_BYTES = 2 << 20,
    JOBS_A_THREAD = 4, // at least, so a small model's jobs are smaller
};

static void add_run(TeamJobs *team, LoadRun run, size_t bytes, bool starts_job) {
    const int index = (int)team->run_count++;
    team->runs = mem_grow(team->runs, &team->run_capacity, team->run_count, sizeof run);
    team->runs[index] = run;
    if (starts_job) {
        team->jobs = mem_grow(team->jobs, &team->job_capacity, ++team->job_count, sizeof(LoadJob));
        team->jobs[team->job_count - 1] = (LoadJob){.runs.begin = index};
    }
    team->jobs[team->job_count - 1].runs.end = index + 1;
    team->jobs[team->job_count - 1].bytes += bytes;
}

// A job has the panels that start in its part of the region. `*end` is where the last job's ends.
static void add_shard(TeamJobs *team, const MatrixSource *source, const Shard *shard, size_t *end) {
    const Model *model = source->model;
    const Region *region = &model->regions[shard->team];
    const size_t panel_bytes = source->matrix->panel_bytes;
    const size_t least_jobs = (size_t)JOBS_A_THREAD * model->plan->teams[shard->team].threads;
    const size_t job_bytes = MIN(CEIL_DIV(region->used, least_jobs), JOB_BYTES);
    size_t at = shard->data - region->base;
    for (int panel = shard->panels.begin, count; panel < shard->panels.end; panel += count) {
        const bool starts_job = at >= *end;
        *end = ROUND_UP(at + 1, job_bytes);
        count = MIN((int)CEIL_DIV(*end - at, panel_bytes), shard->panels.end - panel);
        add_run(team, (LoadRun){source, .panels = {panel, panel + count}}, count * panel_bytes,
                starts_job);
        at += count * panel_bytes;
    }
}

static void add_upload(TeamJobs *team, const MatrixSource *source) {
    const size_t panel_bytes = source->matrix->panel_bytes;
    const int all = matrix_panels(source->matrix), step = (int)CEIL_DIV(JOB_BYTES / 2, panel_bytes);
    for (int first = 0; first < all; first += step) {
        const Range panels = {first, MIN(first + step, all)};
        add_run(team, (LoadRun){source, .panels = panels}, range_size(panels) * panel_bytes, true);
    }
}

static void list_reads(const TeamJobs *team, LoadJob *job, ReadAhead *ahead) {
    job->reads.begin = read_ahead_count(ahead);
    for (const LoadRun *run = team->runs + job->runs.begin; run < team->runs + job->runs.end; run++)
        if (run->matrix)
            source_list_reads(run->matrix, run->panels, ahead);
    job->reads.end = read_ahead_count(ahead);
}

size_t load_jobs_list(const Sources *sources, const Plan *plan, TeamJobs *teams, ReadAhead *ahead) {
    size_t ends[MAX_TEAMS] = {0};
    for (size_t i = 0; i < sources->matrix_count; i++) {
        const MatrixSource *source = &sources->matrices[i];
        const Matrix *matrix = source->matrix;
        if (matrix->device_stream) // the first of its teams does it all
            add_upload(&teams[source->teams.begin], source);
        for (Shard *shard = matrix->shards; shard < matrix->shards + matrix->shard_count; shard++)
            add_shard(&teams[shard->team], source, shard, &ends[shard->team]);
    }
    for (size_t i = 0; i < sources->vector_count; i++) {
        const VectorSource *source = &sources->vectors[i];
        add_run(&teams[source->team], (LoadRun){.vector = source},
                source_vector_size(source) * sizeof(float), true);
    }

    // The teams go through their jobs side by side.
    size_t steps = 0, bytes = 0;
    for (const TeamJobs *team = teams; team < teams + plan->team_count; team++)
        steps = MAX(steps, team->job_count);
    for (size_t step = 0; step < steps; step++) {
        for (const TeamJobs *team = teams; team < teams + plan->team_count; team++) {
            const size_t end = team->job_count * (step + 1) / steps;
            for (size_t i = team->job_count * step / steps; i < end; i++) {
                list_reads(team, &team->jobs[i], ahead);
                bytes += team->jobs[i].bytes;
            }
        }
    }
    return bytes;
}

void load_jobs_free(TeamJobs *team) {
    free(team->runs);
    free(team->jobs);
    *team = (TeamJobs){0};
}
