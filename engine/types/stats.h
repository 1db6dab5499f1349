// An engine's load, and its counts since it opened.
#pragma once

#include "engine/types/event.h"
#include "engine/types/images.h"
#include "engine/types/limits.h"

enum {
    STEP_SIZE_CLASSES = 16,
};

typedef struct {
    uint64_t prompt_tokens;                    // that were looked up
    uint64_t exact_tokens, approximate_tokens; // see Reuse
    uint64_t disk_tokens;                      // read from the disk tier
    size_t bytes, capacity;                    // in memory, beyond what running requests use
    int snapshots;
    size_t disk_bytes, disk_capacity;
    int unsaved; // snapshots on their way to the disk
    uint64_t disk_failures;
} PrefixStats;

typedef struct {
    uint64_t drafts;               // times that a request's step had any
    uint64_t tokens;               // that were checked
    uint64_t accepted[MAX_DRAFTS]; // by their place among a step's
} DraftStats;

// Every member is a sum over the replicas. Counts of events run from the start.
typedef struct {
    int running, waiting; // requests
    int stalled;          // those of them that wait only for their readers
    uint64_t preemptions;
    size_t kv_pages, kv_pages_used;
    size_t kv_tokens;                  // that the pages hold
    uint64_t steps[STEP_SIZE_CLASSES]; // [i]: those of more than 2^(i-1) tokens, and up to 2^i
    uint64_t step_tokens;
    uint64_t prompt_tokens_computed; // counted as they are read; cached ones are not
    uint64_t prompt_tokens_pending;  // still to be read, for running and waiting requests
    double step_seconds;             // spent in steps
    double serial_seconds;           // spent between steps, but not waiting for work
    PrefixStats prefix;
    DraftStats drafts;
    ImageStats images;
} EngineStats;

// A request that holds a slot. Nothing here tells its text.
typedef struct {
    uint64_t id; // no other request has had it
    PromptProgress progress;
    int generated, max_tokens;
    Sampling sampling;
} RunningRequest;
