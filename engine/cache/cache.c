#include "engine/cache/cache.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/memory.h"

static size_t keys_bytes(const Cache *cache) {
    return kv_half_bytes(cache->kv_type, cache->config->attention.head_size);
}

// In bytes, from the start of a layer of a slot.
static size_t window_offset(const Cache *cache, const CacheHome *home, int head) {
    const DeltaConfig *delta = &cache->config->delta;
    const int channels =
        delta_first_channel(delta, head) - delta_first_channel(delta, home->heads.begin);
    return cache->strip_bytes * range_size(home->strips) +
           sizeof(float) * (size_t)((delta->conv_taps - 1) * channels);
}

void cache_describe(Cache *cache, const ModelConfig *config, const Plan *plan, Range teams,
                    KvType kv_type) {
    const DeltaConfig *delta = &config->delta;
    *cache = (Cache){.config = config, .plan = plan, .teams = teams, .kv_type = kv_type};
    cache->page_bytes = 2 * keys_bytes(cache) * config->attention.kv_heads *
                        config->layers_of_kind[LAYER_ATTENTION];
    cache->strip_bytes = delta_strip_floats(delta) * sizeof(float);

    const int many = 1 << 20;
    Range strips[MAX_TEAMS], heads[MAX_TEAMS], pages[MAX_TEAMS];
    plan_deal(plan, teams, delta_strips(delta), strips);
    plan_deal(plan, teams, delta_conv_heads(delta), heads);
    plan_deal(plan, teams, many, pages);
    for (int team = teams.begin; team < teams.end; team++) {
        CacheHome *home = &cache->homes[team];
        home->strips = strips[team];
        home->heads = heads[team];
        home->layer_bytes = window_offset(cache, home, home->heads.end);
        home->page_share = (double)range_size(pages[team]) / many;
    }
}

size_t cache_slot_bytes(const Cache *cache, int team) {
    return cache->homes[team].layer_bytes * cache->config->layers_of_kind[LAYER_DELTA];
}

// By multiples of the golden ratio, which spread evenly at any stride. Taking turns would not:
// three sequences in step on three nodes would each get all their pages on one.
static void deal_pages(Cache *cache, int counts[MAX_TEAMS]) {
    for (int page = 0; page < cache->page_count; page++) {
        double point = (uint32_t)((uint32_t)page * 0x9E3779B9U) * 0x1p-32;
        int team = cache->teams.begin;
        while (team < cache->teams.end - 1 && point >= cache->homes[team].page_share)
            point -= cache->homes[team++].page_share;
        cache->pages[page] = (struct PagePlace){team, counts[team]++};
    }
}

Status cache_map(Cache *cache, int page_count, int slot_count, Error *error) {
    cache->page_count = page_count;
    cache->slot_count = slot_count;
    cache->pages = mem_alloc(page_count, sizeof *cache->pages);
    int counts[MAX_TEAMS] = {0};
    deal_pages(cache, counts);

    for (int team = cache->teams.begin; team < cache->teams.end; team++) {
        CacheHome *own = &cache->homes[team];
        const Home home = plan_home(cache->plan, team, false);
        TRY(slab_map(&own->kv, counts[team], cache->page_bytes, home, "the KV cache", error));
        TRY(slab_map(&own->states, slot_count, cache_slot_bytes(cache, team), home,
                     "recurrent states", error));
    }
    return STATUS_OK;
}

void cache_unmap(Cache *cache) {
    for (int team = cache->teams.begin; team < cache->teams.end; team++) {
        slab_unmap(&cache->homes[team].kv);
        slab_unmap(&cache->homes[team].states);
    }
    free(cache->pages);
    cache->pages = NULL;
}

static char *page_start(const Cache *cache, int page) {
    assert(page >= 0 && page < cache->page_count);
    const struct PagePlace place = cache->pages[page];
    return cache->homes[place.team].kv.region.base + place.index * cache->page_bytes;
}

char *cache_slot(const Cache *cache, int team, int slot) {
    assert(slot >= 0 && slot < cache->slot_count);
    return cache->homes[team].states.region.base + slot * cache_slot_bytes(cache, team);
}

HeadPage cache_page(const Cache *cache, int page, int layer, int kv_head) {
    const int head = layer * cache->config->attention.kv_heads + kv_head;
    char *keys = page_start(cache, page) + 2 * keys_bytes(cache) * head;
    return (HeadPage){keys, keys + keys_bytes(cache)};
}

float *cache_state(const Cache *cache, int team, int slot, int layer, int strip) {
    const CacheHome *home = &cache->homes[team];
    assert(strip >= home->strips.begin && strip < home->strips.end);
    return (float *)(cache_slot(cache, team, slot) + layer * home->layer_bytes +
                     (strip - home->strips.begin) * cache->strip_bytes);
}

float *cache_window(const Cache *cache, int team, int slot, int layer, int head) {
    const CacheHome *home = &cache->homes[team];
    assert(head >= home->heads.begin && head < home->heads.end);
    return (float *)(cache_slot(cache, team, slot) + layer * home->layer_bytes +
                     window_offset(cache, home, head));
}
