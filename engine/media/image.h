// An image that is ready for the vision tower. It is immutable, and the jobs that use it share it.
#pragma once

#include <stdatomic.h>

#include "engine/cache/prefix.h"
#include "engine/images.h"
#include "engine/media/pixels.h"

typedef struct Image {
    Pixels pixels;
    Extent grid;   // in tokens
    Digest digest; // of all that its embeddings depend on: its size, its pixels and the tower

    atomic_int holders;
} Image;

static inline int image_tokens(const Image *image) {
    return (int)extent_area(image->grid);
}

Image *image_hold(Image *image);
void image_release(Image **image);
