#include "engine/cache/block_pool.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

void block_pool_init(BlockPool *pool, int size, size_t item_bytes) {
    *pool = (BlockPool){
        .size = size,
        .item_bytes = item_bytes,
        .holders = mem_alloc(size, sizeof *pool->holders),
        .free = mem_alloc(size, sizeof *pool->free),
        .free_count = size,
    };
    for (int i = 0; i < size; i++)
        pool->free[i] = size - 1 - i;
}

void block_pool_free(BlockPool *pool) {
    assert(pool->free_count == pool->size);
    free(pool->holders);
    free(pool->free);
}

int block_pool_next(BlockPool *pool) {
    assert(pool->free_count > 0);
    pool->warm -= pool->warm > 0;
    return pool->free[--pool->free_count];
}

void block_pool_hold(BlockPool *pool, int item) {
    pool->holders[item].all++;
}

void block_pool_drop(BlockPool *pool, int item) {
    assert(pool->holders[item].all > pool->holders[item].users);
    if (--pool->holders[item].all > 0)
        return;
    pool->free[pool->free_count++] = item;
    pool->warm++;
}

void block_pool_use(BlockPool *pool, int item) {
    block_pool_hold(pool, item);
    pool->used += pool->holders[item].users++ == 0;
    pool->most_used = MAX(pool->most_used, pool->used);
}

void block_pool_leave(BlockPool *pool, int item) {
    pool->used -= --pool->holders[item].users == 0;
    block_pool_drop(pool, item);
}

int block_pool_cool(BlockPool *pool) {
    assert(pool->warm > 0);
    return pool->free[pool->free_count - pool->warm--];
}
