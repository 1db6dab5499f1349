// A region of equal items, such as pages of KV, whose memory is taken and given back in whole huge
// pages. One thread takes, discards and trims. Any may populate an item that is not free.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "numa/memory.h"

// A zeroed Slab is empty. It must not move once it is mapped.
typedef struct {
    Region region;
    Home home;
    size_t item_bytes;
    int item_count;

    // Without mbind, a fault takes another node's memory as soon as page cache fills its own. So
    // the first small page of each huge one is always kept, and memory_collapse follows it.
    bool has_anchors;

    pthread_mutex_t lock; // over what follows
    struct SlabItem {
        bool is_taken;
        atomic_bool is_populated; // or is about to be; may be read without the lock
    } * items;
    struct SlabPage *pages; // huge ones
    size_t slack;           // the free bytes of those that are in use, and not split
    size_t next_to_split;
    bool bars_huge_pages; // but for slab_populate, or else khugepaged would fill the holes
} Slab;

Status slab_map(Slab *slab, int count, size_t item_bytes, Home home, const char *purpose,
                Error *error);
void slab_unmap(Slab *slab);

// Takes share `rank` of `count` of the anchors, if it has any. For threads on the slab's node.
void slab_populate_anchors(const Slab *slab, int rank, int count);

// An item is taken before it is written, and may be so already, from an earlier scheduler. A huge
// page goes back to the system once all of its items have been discarded.
void slab_take(Slab *slab, int item);
void slab_discard(Slab *slab, int item);

// The memory that is kept only because it shares huge pages with taken items. One huge page of it
// does not count: the last in use is seldom full.
size_t slab_slack(const Slab *slab);

// Splits huge pages to give back `bytes` of the slack, or all, and returns how much that was. Each
// stays split until all of its items have been discarded.
size_t slab_trim(Slab *slab, size_t bytes);

// Some bytes of one huge page, which are to be populated.
typedef struct {
    const Slab *slab;
    size_t begin, end;
    bool lifts_bar; // on huge pages, meanwhile
} SlabPiece;

typedef struct {
    SlabPiece *items;
    size_t count, capacity;
} SlabPieces;

// Appends what the item lacks, which the caller must then populate. With `is_urgent`, that includes
// what another thread has listed, and may not have populated yet.
void slab_list_missing(Slab *slab, int item, bool is_urgent, SlabPieces *pieces);

// Share `rank` of `count`. Where memory is placed by first touch, the caller must be on their node.
void slab_populate(const SlabPieces *pieces, int rank, int count);
