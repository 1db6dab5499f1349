#include "server/api/truncation.h"

enum {
    BYTES_PER_TOKEN = 4 // roughly
};

size_t *truncation_list_cuts(const Messages *messages, const ImageList *images, int context,
                             size_t *count) {
    size_t *cuts = mem_alloc(messages->count, sizeof *cuts);
    size_t bytes = 0, last = 0; // since the latest cut; the last that could be one
    *count = 0;
    for (size_t i = 0; i < messages->count; i++) {
        const MessageExtent *message = &messages->items[i];
        last = message->role == ROLE_USER || message->role == ROLE_ASSISTANT ? i : last;
        if (last == i && bytes >= (size_t)context / 4 * BYTES_PER_TOKEN && i > 0) {
            cuts[(*count)++] = i;
            bytes = 0;
        }
        bytes +=
            message->end - message->begin +
            image_list_tokens(images, message->first_image, message->end_image) * BYTES_PER_TOKEN;
    }
    if (last > (*count > 0 ? cuts[*count - 1] : 0))
        cuts[(*count)++] = last;
    return cuts;
}

ImageList truncation_apply(const Messages *messages, const ImageList *images, size_t cut,
                           Buffer *json) {
    size_t leading = 0, task = SIZE_MAX;
    while (leading < messages->count && messages->items[leading].role == ROLE_SYSTEM)
        leading++;
    for (size_t i = 0; i < messages->count; i++)
        task = messages->items[i].role == ROLE_USER ? i : task;

    ImageList kept = {0};
    if (json)
        buffer_append_byte(json, '[');
    for (size_t i = 0; i < messages->count; i++) {
        const MessageExtent *message = &messages->items[i];
        if (i >= leading && i < cut && i != task)
            continue;
        image_list_share(&kept, images, message->first_image, message->end_image);
        if (json)
            buffer_append(json,
                          str_slice(buffer_str(&messages->json), message->begin, message->end));
    }
    if (json)
        json->data[json->size - 1] = ']';
    return kept;
}
