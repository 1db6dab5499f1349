// The part of a placement that is on the device.
#pragma once

#include "engine/place/placement.h"

// Of matrices and device streams, in all replicas.
size_t placement_device_bytes(const PlacementInput *input, const Placement *placement);

// Gives the matrices their memory, and opens the device streams.
Status placement_map_device(Placement *placement, Device *device, Error *error);

// What the cost model expects of one stream with and without the offload, in tokens a second.
typedef struct {
    double with, without;
} OffloadEstimate;

Status placement_weigh_offload(const PlacementInput *input, const Placement *placement,
                               OffloadEstimate *estimate, Error *error);

// Logs a warning if the offload is expected to slow decode down.
void offload_warn(OffloadEstimate estimate);
