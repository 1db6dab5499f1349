// The parts of a message's content. A bad one fails the call.
#pragma once

#include "server/chat/builder.h"

// A part in OpenAI's form, of chat completions or of Responses, which is the `index` of its list.
// With `on_new_line`, a text is parted by one from any before it.
void content_add_part(ChatBuilder *builder, const Json *part, size_t index, bool on_new_line);

// `url` is a data:, http: or https: URL.
void content_add_image(ChatBuilder *builder, Str url, size_t index);
