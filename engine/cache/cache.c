#include "engine/cache/cache.h"

#include <assert.h>

static size_t keys_bytes(const Cache *cache) {
    return PAGE_TOKENS * float_size(cache->kv_type) * cache->config->attention.head_size;
}

static size_t state_floats(const DeltaConfig *delta) {
    return (size_t)delta->key_size * delta->value_size;
}

static size_t head_state_bytes(const DeltaConfig *delta) {
    return (state_floats(delta) + (delta->conv_taps - 1) * delta_head_channels(delta)) *
           sizeof(float);
}

Cache cache_describe(const ModelConfig *config, FloatType kv_type) {
    Cache cache = {.kv_type = kv_type, .config = config};
    cache.page_bytes = 2 * keys_bytes(&cache) * config->attention.kv_heads *
                       config->layers_of_kind[LAYER_ATTENTION];
    cache.slot_bytes = head_state_bytes(&config->delta) * config->delta.value_heads *
                       config->layers_of_kind[LAYER_DELTA];
    return cache;
}

Status cache_map(Cache *cache, int page_count, int slot_count, Error *error) {
    cache->page_count = page_count;
    cache->slot_count = slot_count;
    region_take(&cache->kv, page_count, cache->page_bytes);
    region_take(&cache->states, slot_count, cache->slot_bytes);
    TRY(region_map(&cache->kv, "the KV cache", error));
    return region_map(&cache->states, "recurrent states", error);
}

void cache_unmap(Cache *cache) {
    region_unmap(&cache->kv);
    region_unmap(&cache->states);
}

HeadPage cache_page(const Cache *cache, int page, int layer, int kv_head) {
    assert(page >= 0 && page < cache->page_count);
    const int head = layer * cache->config->attention.kv_heads + kv_head;
    char *keys = cache->kv.base + page * cache->page_bytes + 2 * keys_bytes(cache) * head;
    return (HeadPage){keys, keys + keys_bytes(cache)};
}

HeadState cache_state(const Cache *cache, int slot, int layer, int value_head) {
    assert(slot >= 0 && slot < cache->slot_count);
    const DeltaConfig *delta = &cache->config->delta;
    const int head = layer * delta->value_heads + value_head;
    float *state =
        (float *)(cache->states.base + slot * cache->slot_bytes + head * head_state_bytes(delta));
    return (HeadState){state, state + state_floats(delta)};
}
