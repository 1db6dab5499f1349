#include "engine/media/image.h"

#include "engine/base/memory.h"

Image *image_hold(Image *image) {
    image->holders++;
    return image;
}

void image_release(Image **image) {
    if (*image && --(*image)->holders == 0) {
        free((*image)->pixels.data);
        free(*image);
    }
    *image = NULL;
}

size_t image_list_tokens(const ImageList *images, size_t begin, size_t end) {
    size_t tokens = 0;
    for (size_t i = begin; i < end; i++)
        tokens += image_tokens(images->items[i]);
    return tokens;
}

size_t image_list_bytes(const ImageList *images) {
    size_t bytes = 0;
    for (size_t i = 0; i < images->count; i++)
        bytes += extent_area(images->items[i]->pixels.extent) * RGB;
    return bytes;
}

void image_list_share(ImageList *to, const ImageList *from, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) {
        to->items =
            (Image **)mem_grow((void *)to->items, &to->capacity, to->count + 1, sizeof(Image *));
        to->items[to->count++] = image_hold(from->items[i]);
    }
    to->tokens += image_list_tokens(from, begin, end);
}

void image_list_free(ImageList *images) {
    for (size_t i = 0; i < images->count; i++)
        image_release(&images->items[i]);
    free(images->items);
    *images = (ImageList){0};
}
