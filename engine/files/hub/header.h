// Reads a file's header straight from the Hub, in ranges. No hash covers it, so it is for planning
// and for refusing the file, and never for loading it.
#pragma once

#include "engine/files/gguf_keys.h"
#include "engine/files/hub/download.h"

enum {
    HUB_FIRST_RANGE_BYTES = 64 << 10
};

// Appends the header of a GGUF or safetensors file to the empty `header`, once it has passed its
// container's checks. Up to 2 MiB more are fetched, and dropped.
//
// `model` may be NULL. It has the keys of the model that the file accompanies, whose vocabulary is
// not fetched a second time.
Status hub_header_read(const HubSource *source, const HubFile *file, const GgufKeys *model,
                       Buffer *header, Error *error);
