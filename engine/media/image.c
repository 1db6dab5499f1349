#include "engine/media/image.h"

Image *image_hold(Image *image) {
    image->holders++;
    return image;
}

void image_release(Image **image) {
    if (*image && --(*image)->holders == 0) {
        *(*image)->held_bytes -= extent_area((*image)->pixels.extent) * RGB;
        free((*image)->pixels.data);
        free(*image);
    }
    *image = NULL;
}

void image_list_free(ImageList *images) {
    for (size_t i = 0; i < images->count; i++)
        image_release(&images->items[i]);
    free(images->items);
    *images = (ImageList){0};
}
