// What flags and requests may say about an image, in the words of transformers, vLLM and
// qwen-vl-utils. Whatever would change its pixels is either done or refused.
#pragma once

#include "engine/media/decode.h"
#include "engine/media/resize.h"
#include "engine/types/images.h"

typedef struct {
    SizeRule size;
    bool keeps_size; // do_resize is false
    Extent resized;  // resized_width and resized_height, or zeros
    int most_pixels; // that the tower has room for; no request changes it
    DecodeOptions decoding;
} ImageSettings;

// Each changes what its object names. The object may be NULL.
Status settings_read_processor_kwargs(const Json *object, ImageSettings *settings, Error *error);
Status settings_read_media_io_kwargs(const Json *object, ImageSettings *settings, Error *error);

// The request's own fields, then the image's detail, and then the members of its part.
Status settings_read_source(const ImageSource *source, ImageSettings *settings, Error *error);

// The size that the tower gets. One above `most_pixels` is refused, unless only rounding made it
// so.
Status settings_choose_size(const ImageSettings *settings, Extent extent, Extent *chosen,
                            Error *error);
