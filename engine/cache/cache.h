// What sequences remember, in one part of a model: pages of KV for the attention layers, and a slot
// of recurrent state for the delta layers. The scheduler hands both out by number, and a number
// means the same in every part. Memory is taken as they are first used.
#pragma once

#include "engine/kernel/kv_page.h"
#include "engine/types/model_config.h"
#include "numa/plan.h"
#include "numa/slab.h"

// What lives on one team: some whole pages, and of every slot some strips of state, and the windows
// of some heads of the convolution.
typedef struct {
    Range strips, heads;
    size_t layer_bytes; // of a slot
    double page_share;
    Slab kv;     // [page][attention layer][KV head][keys, values]
    Slab states; // [slot][delta layer][strips, windows]
} CacheHome;

typedef struct {
    const ModelConfig *config;
    const Plan *plan;
    Range teams;
    KvType kv_type;
    size_t page_bytes, strip_bytes;
    CacheHome homes[MAX_TEAMS];

    int page_count, slot_count;
    struct PagePlace {
        int team, index;
    } * pages; // [page_count]
} Cache;

// An empty cache, which knows its sizes. `config` and `plan` must outlive it.
void cache_describe(Cache *cache, const ModelConfig *config, const Plan *plan, Range teams,
                    KvType kv_type);
Status cache_map(Cache *cache, int page_count, int slot_count, Error *error);
void cache_unmap(Cache *cache);

// A team's part of one slot.
size_t cache_slot_bytes(const Cache *cache, int team);
char *cache_slot(const Cache *cache, int team, int slot);

static inline int cache_page_team(const Cache *cache, int page) {
    return cache->pages[page].team;
}

// One head's part of a page, laid out as AttendArgs says.
typedef struct {
    void *keys, *values;
} HeadPage;

HeadPage cache_page(const Cache *cache, int page, int layer, int kv_head);

// [key_size][delta_strip_width]. `strip` is one of the team's.
float *cache_state(const Cache *cache, int team, int slot, int layer, int strip);

// [conv_taps - 1][the head's channels]: the last inputs of the convolution. Likewise.
float *cache_window(const Cache *cache, int team, int slot, int layer, int head);
