// The hashes that key the prefixes on disk. Users keep those files, so for the same model and
// options these must give the same in every release. tests/fixtures has files to prove it.
#pragma once

#include "engine/backend/tier.h"
#include "engine/model/precision.h"
#include "engine/types/model_config.h"
#include "engine/types/vision_config.h"

// Of all that changes the numbers. `weights` is the hash of the stored weights, which covers the
// parts of the config that their shapes show. It is the same under every placement, and whatever
// the tuning profile says: those move results only as the size of a batch does.
void identity_of_model(const ModelConfig *config, uint64_t weights, Precision precision,
                       const Tier *tier, GemmLibrary gemm, uint64_t identity[2]);

// A part of each image's digest.
uint64_t identity_of_tower(const VisionConfig *tower, const AttentionConfig *text,
                           uint64_t weights);
