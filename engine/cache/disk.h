// The prefix cache's disk tier: a folder of files that outlives the process. A text is a chain of
// blocks of KV, and a point adds the last few tokens and the state. A file is named by a hash of
// all that its numbers depend on, so texts share their common blocks, and nothing is ever
// rewritten.
//
// Any thread may call any function. None of them fails a request: what cannot be read is a miss,
// and what cannot be written is left out.
#pragma once

#include "engine/base/sizes.h"
#include "engine/cache/prefix.h"

typedef struct Disk Disk;

// Makes the folder if need be, lists it, and logs what it found. A `capacity` of 0 is the default.
Status disk_open(const char *folder, size_t capacity, Disk **disk, Error *error);
void disk_close(Disk **disk);

// Before any call below. `identity` stands for the weights and the options that change the numbers.
void disk_set_model(Disk *disk, const uint64_t identity[2], size_t token_bytes, size_t state_bytes);

// How many of the prefix's tokens a sequence could skip. It reads no file.
int disk_find(Disk *disk, Prefix prefix);

// Each copies between the caller's cache and a file's contents, in the order of transfer.h.
typedef struct {
    void (*kv)(void *context, Range tokens, char *rows);
    void (*state)(void *context, float *floats);
    void *context;
} DiskPort;

// Reads the KV from token `from` on, and the state at the end. `prefix` is as long as disk_find
// has said. After a failure, disk_find says less.
bool disk_load(Disk *disk, Prefix prefix, int from, DiskPort port);

// Writes the files that are lacking, and marks the others as used.
void disk_save(Disk *disk, Prefix prefix, DiskPort port);

// Deletes all the files that it has listed or written. False if one of them stays.
bool disk_clear(Disk *disk);

typedef struct {
    size_t bytes, capacity;
    uint64_t failed_reads, failed_writes;
} DiskStats;

DiskStats disk_stats(Disk *disk);
