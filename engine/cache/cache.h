// What sequences remember: pages of KV for the attention layers, and a slot of recurrent state for
// the delta layers. The scheduler hands both out by number. Memory is taken as they are first used.
#pragma once

#include "engine/model/config.h"
#include "numa/memory.h"

typedef struct {
    FloatType kv_type;
    int page_count, slot_count;

    Region kv;     // [page][attention layer][KV head][keys, values]
    Region states; // [slot][delta layer][value head][state, window]
    size_t page_bytes, slot_bytes;
    const ModelConfig *config;
} Cache;

// An empty cache, which knows the size of a page and of a slot. `config` must outlive it.
Cache cache_describe(const ModelConfig *config, FloatType kv_type);
Status cache_map(Cache *cache, int page_count, int slot_count, Error *error);
void cache_unmap(Cache *cache);

// One head's part of a page, laid out as AttendArgs says.
typedef struct {
    void *keys, *values;
} HeadPage;

HeadPage cache_page(const Cache *cache, int page, int layer, int kv_head);

// One value head's part of a slot.
typedef struct {
    float *state;  // [key_size][value_size]
    float *window; // [conv_taps - 1][delta_head_channels]: the last inputs of the convolution
} HeadState;

HeadState cache_state(const Cache *cache, int slot, int layer, int value_head);
