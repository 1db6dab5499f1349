// Takes and gives back the memory behind a replica's pages of KV and slots of state, in all of its
// parts. It is taken on the planned node, and before the step that first writes it.
#pragma once

#include "engine/cache/budget.h"
#include "engine/model/replica.h"

// Its context is a Replica.
extern const CacheMemory residency_of_caches;

// What a step would touch for the first time. A zeroed Growth is empty.
typedef struct {
    SlabPieces teams[MAX_TEAMS];
    bool is_needed;
} Growth;

// `item` may be NO_SLOT.
void growth_add(Growth *growth, const Replica *replica, ItemKind kind, int item);

// Runs on the replica's threads, if there is anything to do, and empties the growth.
void growth_populate(Growth *growth, const Replica *replica);
void growth_free(Growth *growth);

// For a thread outside the pool, before it writes. `pages` are those of the whole text.
void residency_populate_pages(const Replica *replica, const int *pages, Range tokens);
void residency_populate_slot(const Replica *replica, int slot);
