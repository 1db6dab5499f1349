// Reads the vision tower's weights, in any format that a checkpoint may have them in.
#pragma once

#include "engine/load/checkpoint/checkpoint.h"
#include "engine/model/vision.h"

// Checks every tensor, and reads no data. STATUS_NOT_FOUND if the checkpoint has no tower at all.
Status vision_weights_check(const Checkpoint *checkpoint, const Tower *tower, Error *error);

// Fills a tower that is mapped, on its pool. `hash` covers every weight.
Status vision_weights_load(const Checkpoint *checkpoint, const Tower *tower, uint64_t *hash,
                           Error *error);
