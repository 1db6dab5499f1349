// What the files that implement runtime.h share.
#pragma once

#include "engine/place/memory_report.h"
#include "engine/runtime/runtime.h"

// Refuses options that contradict one another.
Status engine_options_check(const EngineOptions *options, Error *error);

Precision engine_options_precision(const EngineOptions *options);

// Until the weights have been seen, and for random ones, there is a head if the family has one.
Status runtime_check_mtp_head(Runtime *runtime, Error *error);

HubSidecars runtime_wanted_sidecars(const Runtime *runtime, const EngineOptions *options);

// Not for a preview, whose findings the load repeats.
void runtime_report_sidecars(const Runtime *runtime);

// Opens the checkpoint from the headers alone, if the weights are not here. `folder` is then where
// those are.
Status runtime_open_headers(Runtime *runtime, const EngineOptions *options, Error *error);

// Sizes everything, and checks it against the memory there is, before anything large is taken.
Status runtime_fit(Runtime *runtime, const EngineOptions *options, Error *error);

void runtime_announce(const Runtime *runtime, const EngineOptions *options, double seconds);

// Memory by use. These need the runtime's placement.

// What the placement and the drafts take, and what the caches would.
MemoryNeeds sizing_needs(const Runtime *runtime);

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
