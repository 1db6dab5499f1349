// Renders conversations that agents send and stock templates refuse. The template gets a version
// that it takes, and the signs of that are then cut out of its text.
#pragma once

#include "engine/text/template_traits.h"
#include "engine/text/tokenizer/tokenizer.h"

typedef struct {
    Buffer text;
    PlainRange *plain; // what came from the request
    size_t plain_count, plain_capacity;
} PromptText;

// `defaults` is as in chat_render. Free `prompt` even on failure.
Status conversation_render(const ChatTemplate *template, TemplateTraits traits, const Chat *chat,
                           const Json *defaults, PromptText *prompt, Error *error);
void prompt_text_free(PromptText *prompt);
