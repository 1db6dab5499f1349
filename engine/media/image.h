// An image that is ready for the vision tower. It is immutable, and the jobs that use it share it.
#pragma once

#include <stdatomic.h>

#include "engine/cache/prefix.h"
#include "engine/types/chat.h"
#include "engine/types/images.h"
#include "engine/types/pixels.h"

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

// A list takes its own hold on each image.
void image_list_add(ImageList *images, Image *image);
ImageList image_list_of_chat(const Chat *chat);

// Of their pixels.
size_t image_list_bytes(const ImageList *images);

// Before the engine is closed. Requests that were submitted keep what they need.
void image_list_free(ImageList *images);
