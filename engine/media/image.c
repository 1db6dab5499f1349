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

size_t image_list_bytes(const ImageList *images) {
    size_t bytes = 0;
    for (size_t i = 0; i < images->count; i++)
        bytes += extent_area(images->items[i]->pixels.extent) * RGB;
    return bytes;
}

void image_list_add(ImageList *images, Image *image) {
    ARRAY_PUSH(images->items, images->count, images->capacity, image_hold(image));
    images->tokens += image_tokens(image);
}

ImageList image_list_of_chat(const Chat *chat) {
    ImageList images = {0};
    for (size_t i = 0; i < chat->message_count; i++)
        for (size_t part = 0; part < chat->messages[i].part_count; part++)
            if (chat->messages[i].parts[part].image)
                image_list_add(&images, chat->messages[i].parts[part].image);
    return images;
}

void image_list_free(ImageList *images) {
    for (size_t i = 0; i < images->count; i++)
        image_release(&images->items[i]);
    free(images->items);
    *images = (ImageList){0};
}
