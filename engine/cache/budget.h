// Keeps pages and snapshots within one budget of memory, by evicting what is worth least.
#pragma once

#include "engine/cache/tree.h"

typedef struct {
    size_t idle_bytes; // for pages and snapshots that no running sequence uses
    size_t pool_bytes; // for those and the running sequences' pages together

    // Each returns a free item's memory to the system. They may be NULL.
    void (*discard_page)(const void *context, int page);
    void (*discard_slot)(const void *context, int slot);
    const void *context;
} Budget;

static inline size_t budget_spent(const PrefixTree *tree) {
    return stock_idle_bytes(&tree->pages) + stock_idle_bytes(&tree->slots);
}

// Evicts whatever it must for running sequences to take so many. False if they are not free even
// then, because a copy or the disk tier still holds them. With zeros, it restores the budget.
bool budget_make_room(const Budget *budget, PrefixTree *tree, int pages, int slots);

// False if one more snapshot would cost something that has proved its worth.
bool budget_allow_snapshot(const Budget *budget, PrefixTree *tree);

// Pages and slots have their own mappings, so what one kind gives up must be returned for the
// other to take its place.
void budget_return_memory(const Budget *budget, PrefixTree *tree);
