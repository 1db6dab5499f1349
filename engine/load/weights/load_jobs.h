// Divides the loading of each team's weights into jobs, which its threads take in turn.
#pragma once

#include "engine/files/read_ahead.h"
#include "engine/load/weights/sources.h"

// Some panels of a matrix, or else a vector.
typedef struct {
    const MatrixSource *matrix;
    Range panels;
    const VectorSource *vector;
} LoadRun;

typedef struct {
    Range runs;
    Range reads;  // in the ReadAhead
    size_t bytes; // that it packs
} LoadJob;

typedef struct {
    LoadRun *runs;
    LoadJob *jobs;
    size_t run_count, run_capacity, job_count, job_capacity;
} TeamJobs;

// Fills `teams`, which is [plan->team_count] and zeroed, and lists their reads in `ahead`. The
// weights must be mapped. Returns the bytes of all the jobs.
size_t load_jobs_list(const Sources *sources, const Plan *plan, TeamJobs *teams, ReadAhead *ahead);

void load_jobs_free(TeamJobs *team);
