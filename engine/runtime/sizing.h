// Adds up the memory that start-up has sized, by use.
#pragma once

#include "engine/place/memory_report.h"
#include "engine/runtime/runtime.h"

// Both need the runtime's placement.

// An estimate of all that is not weights, workspaces, caches or requests.
size_t sizing_process_bytes(const Runtime *runtime, size_t sequences);

// Whether the weights are so large that opening the tokenizer beside them adds at most 5% to the
// peak.
bool sizing_dwarfs_tokenizer(const Runtime *runtime);

// Unless the runtime `starts`, its capacity is not read.
MemoryReport sizing_report(const Runtime *runtime, bool starts);

// Whether each node has the memory free that it will yet need, when `share` of the weights is
// loaded. The page cache does not count as free.
bool sizing_nodes_are_free(const Runtime *runtime, double share);
