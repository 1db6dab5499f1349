// Renders conversations that agents send and stock templates refuse. The template gets a version
// that it takes, and the signs of that are then cut out of its text.
#pragma once

#include "engine/text/chat_template.h"
#include "engine/text/tokenizer.h"
#include "engine/text/tool_syntax.h"

// What a template does, found by trying it.
typedef struct {
    bool needs_query;        // it refuses a conversation without a user message
    bool needs_system_first; // it refuses, or drops, a later system message
    bool drops_calls;        // it does not show the calls of earlier turns
    bool drops_system, drops_documents;
    bool lacks_tools;         // it knows nothing of them, so the system message describes them
    bool lacks_results;       // and nor does the model, so it gets them from the user
    const ToolSyntax *syntax; // of the calls that it shows or asks for, or NULL
} TemplateTraits;

TemplateTraits conversation_probe(const ChatTemplate *template);

typedef struct {
    Buffer text;
    PlainRange *plain; // what came from the request
    size_t plain_count, plain_capacity;
} PromptText;

// Of the Chat's variables, this passes on only `template_kwargs`. Free `prompt` even on failure.
Status conversation_render(const ChatTemplate *template, TemplateTraits traits, const Chat *chat,
                           PromptText *prompt, Error *error);
void prompt_text_free(PromptText *prompt);
