// The list of the disk tier's files, in memory. A zeroed DiskIndex is empty.
#pragma once

#include "engine/cache/disk_file.h"

enum {
    NANOSECONDS = 1000000000 // in a second
};

typedef struct {
    FileId id;
    size_t bytes;
    int64_t last_used; // in nanoseconds since 1970, as the file's time of modification says too
} DiskEntry;

// A change to it moves the entries.
typedef struct {
    DiskEntry *entries; // by parent, and then by key
    size_t count, capacity;
    size_t bytes;
} DiskIndex;

// Lists a folder, given as a descriptor, and deletes what interrupted writes have left in it.
// Returns 0, or an errno.
int index_read(DiskIndex *index, int folder);

// The entries that follow `parent` begin here.
size_t index_first_child(const DiskIndex *index, Digest parent);

// NULL if there is none.
DiskEntry *index_find(const DiskIndex *index, FileId id);

void index_add(DiskIndex *index, DiskEntry entry);
void index_remove(DiskIndex *index, FileId id);

// The least recently used. Of one text's files that is the last, which needs all the others.
const DiskEntry *index_oldest(const DiskIndex *index);
