// How much RAM a server takes, by use, as `tessera plan` prints it.
#pragma once

#include "engine/base/str.h"

typedef enum {
    USE_WEIGHTS,
    USE_WORKSPACES,
    USE_VISION_TOWER,
    USE_IMAGE_CACHE,
    USE_STATES,
    USE_KV_CACHE,
    USE_PREFIX_CACHE, // what it adds to the KV cache
    USE_REQUESTS,
    USE_STORE,
    USE_PROCESS,
    USE_COUNT,
} MemoryUse;

// What told the weights' formats.
typedef enum {
    FORMATS_ASSUMED,
    FORMATS_FROM_CONFIG,
    FORMATS_FROM_FILES,
} FormatSource;

// In bytes, for all replicas together.
typedef struct {
    size_t full[USE_COUNT];  // with every cache and budget full; zeroed if it would not start
    size_t least[USE_COUNT]; // for one request of `context` tokens in each replica
    size_t prefix_limit;     // of the prefix cache, with the pages that running requests leave it
    size_t least_kv_flag;    // the --kv-cache-memory-bytes that gives the least
    int context;
    FormatSource formats;
} MemoryReport;

size_t memory_total(const size_t bytes[USE_COUNT]);

void memory_report_text(const MemoryReport *report, Buffer *out);
void memory_report_json(const MemoryReport *report, Buffer *out);
