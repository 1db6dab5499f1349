// Fits the caches, and the budget of requests, into memory. Pure arithmetic.
#pragma once

#include "engine/place/placement.h"

enum {
    LEAST_REQUEST_BYTES = 64 << 20, // of the default budget
    STORE_DIVISOR = 8, // by default, stored responses get this part of the budget beside it
    LEAST_FRONT_END_BYTES = LEAST_REQUEST_BYTES + LEAST_REQUEST_BYTES / STORE_DIVISOR,
};

// Memory that the caches draw on: what is left of it, and how much a page and a slot take.
typedef struct {
    double left, page, slot;
} CacheRoom;

// In bytes, for all replicas together.
typedef struct {
    size_t available;
    size_t total;    // what --gpu-memory-utilization takes its share of
    size_t mappable; // under the limits on address space; 0 is no limit
    size_t weights, activations;
    size_t process;             // of the program itself, which the defaults leave room for
    size_t page, slot;          // one of each; either is 0 if the model has no such layers
    size_t image_cache;         // that is wanted; 0 if the model takes no images
    const char *kv_setting;     // what set the size of the KV cache, if not its flag
    CacheRoom teams[MAX_TEAMS]; // each has its own limit too
    int team_count;
    int replica_count; // 0 counts as 1
} MemoryNeeds;

MemoryNeeds capacity_needs(const Placement *placement, size_t host_memory);

// Of each replica.
typedef struct {
    int max_model_len;
    int max_num_seqs; // running requests, each with a state slot
    int page_count;   // that they may use

    size_t page_bytes, slot_bytes;
    size_t prefix_bytes;            // for pages and snapshots that no running request uses
    size_t pool_bytes;              // for those and the running requests' pages together
    int mapped_pages, mapped_slots; // enough for any division of the pool between the two
    size_t image_bytes;             // for embeddings of images that no request is using

    size_t request_bytes; // for the requests of all replicas together
    size_t store_bytes;   // and for their stored responses
} Capacity;

// A limit that the user set is met or refused. One left to its default shrinks to fit.
// `model_len` is the longest context that the model allows.
Status capacity_plan(const EngineOptions *options, int model_len, MemoryNeeds needs,
                     Capacity *capacity, Error *error);
