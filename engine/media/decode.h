// From the bytes of a JPEG, PNG or WebP file to upright 8-bit RGB, as Pillow gives it. The format
// is told from the content. Colour profiles and gamma are ignored, and so are all frames but the
// first.
#pragma once

#include "engine/base/str.h"
#include "engine/types/pixels.h"

typedef struct {
    size_t most_pixels;      // a larger image, or a sliver, is refused from its header
    uint8_t background[RGB]; // what transparent pixels are blended over
} DecodeOptions;

// A file that is cut short, or whose damage can be detected, is refused.
Status image_decode(Str file, const DecodeOptions *options, Pixels *pixels, Error *error);
