#include "engine/model/residency.h"

#include <stdlib.h>

#include "numa/affinity.h"

// One team's part of an item.
typedef struct {
    Slab *slab;
    int team, index;
} Portion;

static int list_portions(const Replica *replica, ItemKind kind, int item,
                         Portion portions[MAX_TEAMS]) {
    int count = 0;
    for (int p = 0; p < model_part_count(replica->model); p++) {
        Cache *cache = &replica->caches[p];
        if (kind == ITEM_PAGE) {
            const struct PagePlace place = cache->pages[item];
            portions[count++] = (Portion){&cache->homes[place.team].kv, place.team, place.index};
        } else if (item != NO_SLOT) {
            for (int team = cache->teams.begin; team < cache->teams.end; team++)
                portions[count++] = (Portion){&cache->homes[team].states, team, item};
        }
    }
    return count;
}

static int list_slabs(const Replica *replica, Slab *slabs[2 * MAX_TEAMS]) {
    int count = 0;
    for (int p = 0; p < model_part_count(replica->model); p++) {
        Cache *cache = &replica->caches[p];
        for (int team = cache->teams.begin; team < cache->teams.end; team++) {
            slabs[count++] = &cache->homes[team].kv;
            slabs[count++] = &cache->homes[team].states;
        }
    }
    return count;
}

// For the budget

static void take(const void *replica, ItemKind kind, int item) {
    Portion portions[MAX_TEAMS];
    for (int i = list_portions(replica, kind, item, portions); i-- > 0;)
        slab_take(portions[i].slab, portions[i].index);
}

static void discard(const void *replica, ItemKind kind, int item) {
    Portion portions[MAX_TEAMS];
    for (int i = list_portions(replica, kind, item, portions); i-- > 0;)
        slab_discard(portions[i].slab, portions[i].index);
}

static size_t slack(const void *replica) {
    Slab *slabs[2 * MAX_TEAMS];
    size_t bytes = 0;
    for (int i = list_slabs(replica, slabs); i-- > 0;)
        bytes += slab_slack(slabs[i]);
    return bytes;
}

// Each gives in proportion to its slack, so that no node is left with all of it.
static void trim(const void *replica, size_t bytes) {
    Slab *slabs[2 * MAX_TEAMS];
    const double share = fmin(1, (double)bytes / fmax(1, (double)slack(replica)));
    for (int i = list_slabs(replica, slabs); i-- > 0;)
        slab_trim(slabs[i], (size_t)ceil(share * (double)slab_slack(slabs[i])));
}

const CacheMemory residency_of_caches = {take, discard, slack, trim};

// Before a step

void growth_add(Growth *growth, const Replica *replica, ItemKind kind, int item) {
    Portion portions[MAX_TEAMS];
    for (int i = list_portions(replica, kind, item, portions); i-- > 0;) {
        SlabPieces *pieces = &growth->teams[portions[i].team];
        slab_list_missing(portions[i].slab, portions[i].index, false, pieces);
        growth->is_needed |= pieces->count > 0;
    }
}

static void populate_own_share(const Worker *worker, void *context) {
    const Growth *growth = context;
    slab_populate(&growth->teams[worker->team], worker->rank, worker->team_size);
}

void growth_populate(Growth *growth, const Replica *replica) {
    if (!growth->is_needed)
        return;
    pool_run(replica->pool, populate_own_share, growth);
    for (int team = 0; team < MAX_TEAMS; team++)
        growth->teams[team].count = 0;
    growth->is_needed = false;
}

void growth_free(Growth *growth) {
    for (int team = 0; team < MAX_TEAMS; team++)
        free(growth->teams[team].items);
}

// Beside the steps

static void populate_all(void *pieces) {
    slab_populate(pieces, 0, 1);
}

static void populate_item(const Replica *replica, ItemKind kind, int item) {
    Portion portions[MAX_TEAMS];
    for (int i = list_portions(replica, kind, item, portions); i-- > 0;) {
        SlabPieces pieces = {0};
        slab_list_missing(portions[i].slab, portions[i].index, true, &pieces);
        if (pieces.count > 0 && portions[i].slab->home.by_first_touch)
            run_on_node(replica->model->plan->teams[portions[i].team].node, populate_all, &pieces);
        else
            populate_all(&pieces);
        free(pieces.items);
    }
}

void residency_populate_pages(const Replica *replica, const int *pages, Range tokens) {
    for (int i = tokens.begin / PAGE_TOKENS; i < CEIL_DIV(tokens.end, PAGE_TOKENS); i++)
        populate_item(replica, ITEM_PAGE, pages[i]);
}

void residency_populate_slot(const Replica *replica, int slot) {
    populate_item(replica, ITEM_SLOT, slot);
}
