// What the files that implement runtime.h share.
#pragma once

#include "engine/runtime/runtime.h"

// Until the weights have been seen, and for random ones, there is a head if the family has one.
Status runtime_check_mtp_head(const Runtime *runtime, Error *error);

HubSidecars runtime_wanted_sidecars(const Runtime *runtime, const EngineOptions *options);

// Not for a preview, whose findings the load repeats.
void runtime_report_sidecars(const Runtime *runtime);

// Opens the checkpoint from the headers alone, if the weights are not here. `folder` is then where
// those are.
Status runtime_open_headers(Runtime *runtime, const EngineOptions *options, Error *error);

// Sizes everything, and checks it against the memory there is, before anything large is taken.
Status runtime_fit(Runtime *runtime, const EngineOptions *options, Error *error);
