// Numbered pages, or numbered slots, with a count of who holds each.
#pragma once

#include <stddef.h>

typedef struct {
    int size;
    size_t item_bytes;
    struct Holders {
        int all, users;  // a user is a running sequence
    } * holders;         // [size]
    int used, most_used; // items that have a user: now, and at the peak

    // The most recently freed comes first, so memory that was never needed is never touched.
    int *free;
    int free_count;
    int warm; // how many of those, from the top, still occupy memory
} BlockPool;

void block_pool_init(BlockPool *pool, int size, size_t item_bytes);
void block_pool_free(BlockPool *pool);

// A free item, which the caller must now hold or use.
int block_pool_next(BlockPool *pool);

// An item is free again once each hold has been dropped, and each user has left.
void block_pool_hold(BlockPool *pool, int item);
void block_pool_drop(BlockPool *pool, int item);
void block_pool_use(BlockPool *pool, int item);
void block_pool_leave(BlockPool *pool, int item);

// The warm item that has been free the longest. The caller returns its memory to the system.
int block_pool_cool(BlockPool *pool);

// Items that are held, but by no running sequence.
static inline int block_pool_idle_count(const BlockPool *pool) {
    return pool->size - pool->free_count - pool->used;
}

static inline size_t block_pool_idle_bytes(const BlockPool *pool) {
    return block_pool_idle_count(pool) * pool->item_bytes;
}

static inline size_t block_pool_resident_bytes(const BlockPool *pool) {
    return (pool->size - pool->free_count + pool->warm) * pool->item_bytes;
}
