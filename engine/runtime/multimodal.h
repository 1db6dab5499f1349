// A runtime's means to take images: the way in, and a vision tower for each replica. A model that
// lacks them still serves text.
#pragma once

#include "engine/load/config/vision_setup.h"
#include "engine/media/connector.h"
#include "engine/model/vision.h"
#include "engine/place/placement.h"

// A zeroed Multimodal may be closed. It must not move once it is open.
typedef struct {
    MediaConnector connector;
    size_t cache_bytes; // wanted for each replica's embeddings that no request is using
    VisionSetup setup;
    char *file;            // the GGUF file that has the tower, or NULL
    Checkpoint checkpoint; // that file's, until the tower is loaded
    bool is_optional;      // it merely lay beside the model, so it must not stop the start
    FloatType type;
    Tower *towers[MAX_TEAMS]; // by replica; NULL if the model takes no images
    Error absence;            // and then why, for the client
    Error warning;            // and for the log, unless that is as the user would expect
} Multimodal;

// Checks the options, which needs no model.
Status multimodal_open(Multimodal *multimodal, const ImageOptions *options, Error *error);

// Whether the flags leave images on.
bool multimodal_is_wanted(const Multimodal *multimodal, const ImageOptions *options);

// Before the placement's replicas are freed.
void multimodal_close(Multimodal *multimodal);

// Looks for a tower in the model's files, and describes the first replica's. `type` is as for
// tower_create. Fails only for a tower that --mmproj has named.
Status multimodal_plan(Multimodal *multimodal, const char *model, const EngineOptions *options,
                       const PlacementInput *input, FloatType type, Error *error);

// Drops the tower if it is optional. `shortage` says what memory is lacking with it.
bool multimodal_give_way(Multimodal *multimodal, const char *shortage);

// Logs why a tower that was found is left out, if one is.
void multimodal_warn(const Multimodal *multimodal);

// Lets requests ask for larger images than the default, as far as the placement has memory to spare
// for the tower's activations. Adds those to its loads. `reserved` bytes are not spare.
void multimodal_widen(Multimodal *multimodal, const EngineOptions *options,
                      const PlacementInput *input, Placement *placement, size_t reserved);

Status multimodal_load(Multimodal *multimodal, const PlacementInput *input, Placement *placement,
                       Device *device, Error *error);
