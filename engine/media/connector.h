// The way from what a client sends to an Image, with the limits that the options set on it. It runs
// on the client's thread.
#pragma once

#include <semaphore.h>

#include "engine/media/fetch.h"
#include "engine/media/image.h"
#include "engine/media/settings.h"

// It must not move once it is open.
typedef struct {
    int most_images; // in one prompt
    FetchPolicy fetching;
    const Json *processor_kwargs;
    ImageSettings settings; // unless a request has its own
    bool has_set_limit;     // the options gave most_pixels; if not, the owner may raise it
    uint64_t tower_hash;    // set by the owner: of the weights and settings that images will meet

    sem_t decoders; // a large image takes hundreds of megabytes until it is resized
} MediaConnector;

// Checks the options, which needs no model, and borrows what they point to. Call
// media_connector_close even on failure.
Status media_connector_open(MediaConnector *connector, const ImageOptions *options, Error *error);
void media_connector_close(MediaConnector *connector);

// Takes a model's own rule, lowers its limit to one that suits a CPU, and applies the options.
void media_connector_set_size(MediaConnector *connector, SizeRule model);

// Lets as many images be decoded at a time as this budget can bear; until then, one.
void media_connector_set_budget(MediaConnector *connector, size_t request_bytes);

// Appends to `images`. The file and the pixels are claimed from the thread's account.
Status media_connector_add(MediaConnector *connector, const ImageSource *source, ImageList *images,
                           Error *error);
