// A runtime's means to take images: the way in, and a vision tower for each replica. A model that
// lacks them still serves text.
#pragma once

#include "engine/load/vision_setup.h"
#include "engine/media/intake.h"
#include "engine/model/vision.h"
#include "engine/place/placement.h"

// A zeroed Sight may be closed. It must not move once it is open.
typedef struct {
    Intake intake;
    size_t cache_bytes; // wanted for each replica's embeddings that no request is using
    VisionSetup setup;
    char *file;            // the GGUF file that has the tower, or NULL
    Checkpoint checkpoint; // that file's, until the tower is loaded
    bool is_optional;      // it merely lay beside the model, so it must not stop the start
    FloatType type;
    Tower *towers[MAX_TEAMS]; // by replica; NULL if the model takes no images
    Error blindness;          // and then why, for the client
} Sight;

// Checks the options, which needs no model.
Status sight_open(Sight *sight, const ImageOptions *options, Error *error);

// Before the placement's replicas are freed.
// Whether the flags leave images on.
bool sight_is_wanted(const Sight *sight, const ImageOptions *options);

void sight_close(Sight *sight);

// Looks for a tower in the model's files, and gives the bytes that each replica needs for it.
// `type` is as for tower_create. Fails only for a tower that --mmproj has named.
Status sight_plan(Sight *sight, const char *model, const EngineOptions *options,
                  const PlacementInput *input, FloatType type, size_t *bytes, Error *error);

// Lets requests ask for larger images than the default, as far as the placement has memory to spare
// for the tower's activations. Adds those to its loads. `reserved` bytes are not spare.
void sight_widen(Sight *sight, const EngineOptions *options, const PlacementInput *input,
                 Placement *placement, size_t reserved);

Status sight_load(Sight *sight, const PlacementInput *input, Placement *placement, Device *device,
                  Error *error);
