// Which messages a conversation loses when it has outgrown the context. A cut drops those before
// it, but for the leading system messages and the user's last, which holds the task.
#pragma once

#include "server/api/messages.h"

// The cuts to choose from, in order. None parts a result from its call. They lie about a quarter of
// the context apart, and stay where they are as the conversation grows, so that one serves many
// turns and the prefix cache holds. The caller frees them.
size_t *truncation_list_cuts(const Messages *messages, const ImageList *images, int context,
                             size_t *count);

// Gives the images of the messages that are left, and writes those as a list unless `json` is NULL.
ImageList truncation_apply(const Messages *messages, const ImageList *images, size_t cut,
                           Buffer *json);
