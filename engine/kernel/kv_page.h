// How one head's keys, or its values, lie in a page of KV:
//
//     keys     [head_size][PAGE_TOKENS]
//     values   [PAGE_TOKENS][head_size]
//
// In int8, each is followed by BF16 scales [groups][PAGE_TOKENS], one for KV_GROUP elements.
#pragma once

#include "engine/base/sizes.h"
#include "engine/kernel/floats.h"

enum {
    PAGE_TOKENS = 64,
    KV_GROUP = 64,
};

typedef enum {
    KV_BF16,
    KV_F32,
    KV_INT8,
} KvType;

typedef enum {
    KV_KEYS,
    KV_VALUES,
} KvHalf;

static inline size_t kv_element_size(KvType type) {
    return type == KV_F32 ? 4 : type == KV_BF16 ? 2 : 1;
}

// Of the keys alone. The values take as many.
static inline size_t kv_half_bytes(KvType type, int head_size) {
    const size_t scales = type == KV_INT8 ? CEIL_DIV(head_size, KV_GROUP) * sizeof(uint16_t) : 0;
    return PAGE_TOKENS * (head_size * kv_element_size(type) + scales);
}

// The scales [PAGE_TOKENS] of the group that holds `element`.
static inline uint16_t *kv_scales(const void *page, int head_size, int element) {
    return (uint16_t *)((char *)page + (size_t)PAGE_TOKENS * head_size) +
           (size_t)(element / KV_GROUP) * PAGE_TOKENS;
}

// One token's key or value, [head_size]. `page` points at that half.
void kv_store(KvType type, KvHalf half, void *page, int head_size, int token, const float *from);
void kv_load(KvType type, KvHalf half, const void *page, int head_size, int token, float *out);

// The same as it is stored, with no rounding: its elements in order, and in int8 then its scales.
static inline size_t kv_raw_bytes(KvType type, int head_size) {
    return kv_half_bytes(type, head_size) / PAGE_TOKENS;
}

void kv_read_raw(KvType type, KvHalf half, const void *page, int head_size, int token, void *row);
void kv_write_raw(KvType type, KvHalf half, void *page, int head_size, int token, const void *row);
