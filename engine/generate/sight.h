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
    Error warning;            // and for the log, unless that is as the user would expect
} Sight;

// Checks the options, which needs no model.
Status sight_open(Sight *sight, const ImageOptions *options, Error *error);

// Whether the flags leave images on.
bool sight_is_wanted(const Sight *sight, const ImageOptions *options);

// Before the placement's replicas are freed.
void sight_close(Sight *sight);

// Looks for a tower in the model's files, and describes the first replica's. `type` is as for
// tower_create. Fails only for a tower that --mmproj has named.
Status sight_plan(Sight *sight, const char *model, const EngineOptions *options,
                  const PlacementInput *input, FloatType type, Error *error);

// Drops the tower if it is optional. `shortage` says what memory is lacking with it.
bool sight_give_way(Sight *sight, const char *shortage);

// Logs why a tower that was found is left out, if one is.
void sight_warn(const Sight *sight);

// Lets requests ask for larger images than the default, as far as the placement has memory to spare
// for the tower's activations. Adds those to its loads. `reserved` bytes are not spare.
void sight_widen(Sight *sight, const EngineOptions *options, const PlacementInput *input,
                 Placement *placement, size_t reserved);

Status sight_load(Sight *sight, const PlacementInput *input, Placement *placement, Device *device,
                  Error *error);
