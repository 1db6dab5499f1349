// Keeps pages and snapshots within one budget of memory, by evicting what is worth least.
#pragma once

#include "engine/cache/tree.h"

typedef enum {
    ITEM_PAGE,
    ITEM_SLOT,
} ItemKind;

// The memory behind the pools' items.
typedef struct {
    // An item is about to be written, or is free and its memory should go back to the system.
    void (*take)(const void *context, ItemKind kind, int item);
    void (*discard)(const void *context, ItemKind kind, int item);

    // What was discarded, but is kept for now, since it shares a huge page with what was not.
    size_t (*slack)(const void *context);
    void (*trim)(const void *context, size_t bytes); // returns at least so much of that
} CacheMemory;

typedef struct {
    size_t idle_bytes; // for pages and snapshots that no running sequence uses
    size_t pool_bytes; // for those and the running sequences' pages together

    const CacheMemory *memory; // may be NULL
    const void *context;
} Budget;

static inline size_t budget_spent(const PrefixTree *tree) {
    return block_pool_idle_bytes(&tree->pages) + block_pool_idle_bytes(&tree->slots);
}

// Evicts whatever it must for running sequences to take so many. False if they are not free even
// then, because a copy or the disk tier still holds them. With zeros, it restores the budget.
bool budget_make_room(const Budget *budget, PrefixTree *tree, int pages, int slots);

// A free item, which the caller must now hold or use.
int budget_take(const Budget *budget, PrefixTree *tree, ItemKind kind);

// False if one more snapshot would cost something that has proved its worth.
bool budget_allow_snapshot(const Budget *budget, PrefixTree *tree);

// Pages and slots have their own mappings, so what one kind gives up must be returned for the
// other to take its place.
void budget_return_memory(const Budget *budget, PrefixTree *tree);
