#include "engine/place/locality.h"

#include <pthread.h>

#include "engine/base/clock.h"

enum {
    MAX_STRIPES = 256, // each becomes a mapping, and Linux allows a process 65,530
    REST_FACTOR = 200, // an answer is kept for so many times what it took
};

static const double least_rest_seconds = 1;

struct Locality {
    const Placement *placement;
    pthread_mutex_t lock; // held while measuring, and over `due`
    double due;
    _Atomic double ratio;
};

// Placing

static size_t stripe_bytes(const Workspace *workspace) {
    return CEIL_DIV(workspace->shared.size / HUGE_PAGE, MAX_STRIPES) * HUGE_PAGE;
}

int locality_shared_team(const Workspace *workspace, size_t offset) {
    const Range teams = workspace->part->group->teams;
    return teams.begin + (int)(offset / stripe_bytes(workspace) % range_size(teams));
}

static void populate_huge_page(char *start, Home home) {
    memory_bind(start, HUGE_PAGE, home);
    if (home.by_first_touch && home.huge_pages && memory_can_collapse())
        memory_collapse(start, HUGE_PAGE);
    memory_populate(start, HUGE_PAGE, home);
}

static void populate_own_share(const Worker *worker, void *context) {
    const Replica *replica = context;
    const Workspace *workspace = &replica->workspaces[worker->group];
    const Region *shared = &workspace->shared, *scratch = &workspace->team_regions[worker->team];
    const Home home = plan_home(workspace->plan, worker->team, false);
    int dealt = 0;
    for (size_t at = 0; at < shared->size; at += HUGE_PAGE)
        if (locality_shared_team(workspace, at) == worker->team &&
            dealt++ % worker->team_size == worker->rank)
            populate_huge_page(shared->base + at, home);
    for (size_t at = 0; at < scratch->size; at += HUGE_PAGE)
        if (dealt++ % worker->team_size == worker->rank)
            populate_huge_page(scratch->base + at, home);

    const CacheHome *caches = &replica->caches[worker->group].homes[worker->team];
    slab_populate_anchors(&caches->kv, worker->rank, worker->team_size);
    slab_populate_anchors(&caches->states, worker->rank, worker->team_size);
}

Locality *locality_create(const Placement *placement, bool is_real) {
    const Plan *plan = &placement->plan;
    for (int r = 0; r < plan->replica_count && plan->is_numa; r++) {
        Replica replica = placement->replicas[r];
        pool_run(replica.pool, populate_own_share, &replica);
    }
    Locality *locality = mem_alloc(1, sizeof *locality);
    locality->placement = placement;
    locality->due = plan->is_numa ? 0 : INFINITY;
    locality->ratio = is_real ? 1 : NAN;
    pthread_mutex_init(&locality->lock, NULL);
    return locality;
}

void locality_destroy(Locality **locality) {
    if (*locality)
        pthread_mutex_destroy(&(*locality)->lock);
    free(*locality);
    *locality = NULL;
}

// Measuring

typedef struct {
    const Placement *placement;
    size_t total, local;      // bytes
    size_t unseen[MAX_TEAMS]; // of each team's stripes
} PageCounts;

static bool holds(const Region *region, uintptr_t address) {
    return address - (uintptr_t)region->base < region->size;
}

static void count_in_part(PageCounts *counts, const Replica *replica, int part, uintptr_t mapping,
                          int node, size_t bytes) {
    const Workspace *workspace = &replica->workspaces[part];
    const Cache *cache = &replica->caches[part];
    const bool is_shared = holds(&workspace->shared, mapping);
    counts->total += is_shared ? bytes : 0;
    for (int team = cache->teams.begin; team < cache->teams.end; team++) {
        const bool is_home = node == workspace->plan->teams[team].node->id;
        if (holds(&replica->model->regions[team], mapping) ||
            holds(&workspace->onednn_regions[team], mapping) ||
            holds(&workspace->team_regions[team], mapping) ||
            holds(&cache->homes[team].kv.region, mapping) ||
            holds(&cache->homes[team].states.region, mapping)) {
            counts->total += bytes;
            counts->local += is_home ? bytes : 0;
        } else if (is_shared && is_home) {
            // Without mbind the stripes are one mapping, so only each node's sum can be checked.
            const size_t planned = MIN(bytes, counts->unseen[team]);
            counts->unseen[team] -= planned;
            counts->local += planned;
        }
    }
}

static void count_mapping(void *context, uintptr_t mapping, int node, size_t bytes) {
    PageCounts *counts = context;
    for (int r = 0; r < counts->placement->plan.replica_count; r++) {
        const Replica *replica = &counts->placement->replicas[r];
        for (int p = 0; p < model_part_count(replica->model); p++)
            count_in_part(counts, replica, p, mapping, node, bytes);
    }
}

static double measure(const Placement *placement) {
    PageCounts counts = {.placement = placement};
    for (int r = 0; r < placement->plan.replica_count; r++) {
        const Replica *replica = &placement->replicas[r];
        for (int p = 0; p < model_part_count(replica->model); p++)
            for (size_t at = 0; at < replica->workspaces[p].shared.size; at += HUGE_PAGE)
                counts.unseen[locality_shared_team(&replica->workspaces[p], at)] += HUGE_PAGE;
    }
    memory_list_nodes(count_mapping, &counts);
    return counts.total > 0 ? (double)counts.local / (double)counts.total : NAN;
}

// Whoever comes while another measures gets the last answer.
double locality_ratio(Locality *locality, double now) {
    if (pthread_mutex_trylock(&locality->lock) != 0)
        return locality->ratio;
    if (now >= locality->due) {
        const double start = clock_seconds();
        locality->ratio = measure(locality->placement);
        locality->due = now + fmax(least_rest_seconds, REST_FACTOR * (clock_seconds() - start));
    }
    pthread_mutex_unlock(&locality->lock);
    return locality->ratio;
}
